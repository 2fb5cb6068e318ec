package lending

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
)

// Resizes changes the sizes of live blocks, without taking memory from under a pin.
type Resizes struct {
	books    *Books
	watches  map[ledger.BlockID]*pinWatch  // of the blocks that are Watched
	unpinned []ledger.BlockID              // those blocks that have lost their last pin in this turn
	moves    map[ledger.Key]*PiecewiseMove // by the handle of the new block, until its Resize takes it
	arriving bool                          // the block that is being lent is of such a move
}

// A pinWatch is what is to happen when a block's last pin goes.
type pinWatch struct {
	tail    int // bytes past its size, which it had when the pins began. They count as freed and still pinned
	waiters line.Line[*Waiter]
}

func (rs *Resizes) watch(id ledger.BlockID) *pinWatch {
	if rs.watches[id] == nil {
		rs.watches[id], rs.books.Ledger.Block(id).Watched = new(pinWatch), true
	}
	return rs.watches[id]
}

// Resizable gives the block of a handle that is its only one.
func (rs *Resizes) Resizable(key ledger.Key) (*ledger.Block, error) {
	b := rs.books
	id := b.Ledger.Find(key)
	switch block := b.Ledger.Block(id); {
	case id == 0:
		return nil, b.Stale()
	case block.Adopted:
		return nil, fmt.Errorf("%w: %v: adopted memory cannot be resized", core.ErrInvalid, b.Place)
	case block.Entry != 0:
		return nil, fmt.Errorf("%w: %v: the buffer is the entry of a cache, which does not change", core.ErrInvalid, b.Place)
	case block.Leaving:
		return nil, fmt.Errorf("%w: %v: two calls have resized one handle at once", core.ErrInvalid, b.Place)
	case block.Handles() > 1:
		return nil, fmt.Errorf("%w: %v: a block with a second handle cannot be resized", core.ErrInvalid, b.Place)
	default:
		return block, nil
	}
}

// Rekey replaces a live handle by a new one.
func (b *Books) Rekey(key ledger.Key) ledger.Key {
	next := b.issue(b.Ledger.Find(key), b.Ledger.Note(key), b.Ledger.OwnerOf(key), key)
	b.retire(key) // the new handle has its use of the owner
	return next
}

// Shrink makes a Resizable block smaller. Its tail goes back once the block has no pin.
func (rs *Resizes) Shrink(key ledger.Key, size int) error {
	b := rs.books
	id := b.Ledger.Find(key)
	block := b.Ledger.Block(id)
	tail := block.Size - size
	switch {
	case block.Lazy || tail == 0:
	case block.IsPinned():
		rs.watch(id).tail += tail
		b.Queue.Returning(b.Budgets.Of(block), int64(tail))
	default:
		if err := rs.cutTail(id, block.Size, size); err != nil {
			return err
		}
	}
	b.Ledger.SetSize(key, size)
	return nil
}

// HasTail reports whether a live handle's block has shrunk, and has yet to give its tail back.
func (rs *Resizes) HasTail(key ledger.Key) bool {
	watch := rs.watches[rs.books.Ledger.Find(key)]
	return watch != nil && watch.tail > 0
}

func (rs *Resizes) cutTail(id ledger.BlockID, from, to int) error {
	b := rs.books
	if _, err := rs.resizeMemory(id, from, Want{Size: to}); err != nil {
		return err
	}
	block := b.Ledger.Block(id)
	b.vacate(block, to, from)
	b.Queue.Recount(b.Budgets.Of(block), b.lent(block, from), b.lent(block, to), block.Mark)
	b.NoteFootprint(b.Budgets.Of(block))
	b.returned++
	return nil
}

// rejoinTail makes a block that has lost its last handle whole again, since all of it will go back together.
func (rs *Resizes) rejoinTail(id ledger.BlockID) {
	b := rs.books
	if block, watch := b.Ledger.Block(id), rs.watches[id]; block.IsFreed() && watch.tail > 0 {
		b.Queue.Returning(b.Budgets.Of(block), -int64(watch.tail))
		block.Size += watch.tail
		watch.tail = 0
	}
}

func (rs *Resizes) resizeMemory(id ledger.BlockID, from int, want Want) (admission.Obstacle, error) {
	b := rs.books
	block := b.Ledger.Block(id)
	want.Alignment, want.Most, want.Tenant = block.Alignment(), block.Most, block.Budget
	if b.Checks == nil || !block.Memory.HasBytes() {
		return b.Source.Resize(block, from, want)
	}
	addr := block.Addr()
	b.Checks.CheckGuard(addr)
	obstacle, err := b.Source.Resize(block, from, want)
	now := b.Source.Locate(block)
	now.Size = want.Size
	if err != nil {
		now.Size = from
	}
	b.Checks.Resized(addr, now)
	b.Ledger.Placed(id) // checked bytes may move, even when the block does not
	return obstacle, err
}

// grow serves a request that is InPlace. Its handle stays.
func (rs *Resizes) grow(in *admission.Budget, r *request.Request, want Want, e *admission.Entry) (admission.Obstacle, error) {
	b := rs.books
	block, err := rs.Resizable(r.Resizes)
	if err != nil {
		return admission.None, err
	}
	if rs.HasTail(r.Resizes) || block.Lazy || block.Clearing {
		return admission.None, b.Stale() // the same handle was resized meanwhile
	}
	id, from := b.Ledger.Find(r.Resizes), block.Size
	want.Size += from
	if obstacle, err := rs.resizeMemory(id, from, want); err != nil {
		return obstacle, err
	}
	block.Mark = b.Queue.Replace(in, b.lent(block, from), block.Mark, b.lent(block, want.Size), e)
	b.Ledger.SetSize(r.Resizes, want.Size)
	if want.Inspects {
		b.inspect(in, r, id, from)
	}
	return admission.None, nil
}

// AwaitUnpinned answers w once a handle's block has no pin, and no tail.
func (ws *Waiters) AwaitUnpinned(key ledger.Key, w *Waiter) {
	b := ws.books
	if id := b.Ledger.Find(key); id != 0 && b.Ledger.Block(id).IsPinned() {
		ws.ParkIn(&b.Resizes.watch(id).waiters, w)
	} else {
		w.Reply.Answer(0, nil)
	}
}

// HasUnpinned reports whether ServeUnpinned has work.
func (ws *Waiters) HasUnpinned() bool { return len(ws.books.Resizes.unpinned) > 0 }

// ServeUnpinned does what waited for the last pin of one block. Call it before anything more is lent.
func (ws *Waiters) ServeUnpinned() error {
	b := ws.books
	id := b.Resizes.unpinned[len(b.Resizes.unpinned)-1]
	b.Resizes.unpinned = b.Resizes.unpinned[:len(b.Resizes.unpinned)-1]
	block, watch := b.Ledger.Block(id), b.Resizes.watches[id]
	if watch == nil || block.IsPinned() {
		return nil
	}
	delete(b.Resizes.watches, id)
	block.Watched = false
	for w := range watch.waiters.All() {
		ws.AnswerIn(w, 0, nil)
	}
	if watch.tail == 0 {
		return nil
	}
	b.Queue.Returning(b.Budgets.Of(block), -int64(watch.tail))
	return b.Resizes.cutTail(id, block.Size+watch.tail, block.Size)
}
