// Package blockio opens an actor's blocks, and runs the reads, writes, copies and zeroing that messages ask for.
//
// The problem: moving bytes is too slow for a turn, yet a Read that was sent after a Write must see what was written.
//
// The rule: each such task is a step on its block. A turn pins the block and queues the step behind the block's last one. A
// worker moves the bytes once that earlier step has ended, and another turn unpins.
//
// For example, an actor sends Write, Read and Free for one buffer without waiting. The Read starts when the Write has
// ended. The Free is answered at once, but the memory is lent again only when the Read has unpinned it.
package blockio

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/slots"
	"github.com/allot/allot/internal/transfer"
)

// Blocks has the steps on one actor's blocks. Only that actor's turns use it.
type Blocks struct {
	books    *lending.Books
	waiters  *lending.Waiters
	unpinner handle.Unpinner
	post     func(func())
	// Workers runs the steps, and whatever else the actor does for messages outside its turns.
	Workers *Workers
	Works   Works

	behind  map[stepOnBlock]func()          // for a step on a block: starts the step that waits for it
	steps   slots.List[steps]               // by block, as far as any has had one
	filling map[ledger.BlockID]*handle.Step // of the lazy blocks that wait for memory
}

// steps is what an actor remembers of the steps on one block.
type steps struct {
	last      *handle.Step
	inherited *handle.Step // stream work of the memory's last holder, or the clearing behind it
	clearedBy *handle.Work // the stream work that clears the block, which the next holder may inherit too
}

// stepsAt is for a block that has had a step. stepsOn is for any block.
func (bs *Blocks) stepsAt(id ledger.BlockID) *steps { return bs.steps.At(uint32(id)) }

func (bs *Blocks) stepsOn(id ledger.BlockID) steps {
	if !bs.steps.Has(uint32(id)) {
		return steps{}
	}
	return *bs.stepsAt(id)
}

func (bs *Blocks) setLast(id ledger.BlockID, step *handle.Step) {
	bs.steps.Reach(uint32(id)).last = step
}

type stepOnBlock struct {
	step  *handle.Step
	block ledger.BlockID
}

// Init makes bs the Blocks of an actor, whose turns post queues. It must not be copied afterwards.
func (bs *Blocks) Init(books *lending.Books, waiters *lending.Waiters, unpinner handle.Unpinner, post func(func())) {
	*bs = Blocks{
		books: books, waiters: waiters, unpinner: unpinner, post: post, Workers: new(Workers),
		Works:  Works{blocks: bs, pinned: map[*handle.Work]*pinned{}, releasing: map[request.Stream]struct{}{}},
		behind: map[stepOnBlock]func(){}, filling: map[ledger.BlockID]*handle.Step{},
	}
}

// Outside runs work on one of the Workers, and then calls done in a turn.
func (bs *Blocks) Outside(party Party, work func() error, done func(error)) {
	bs.Workers.Go(party, bs.books.Place, work, func(err error) { bs.post(func() { done(err) }) })
}

// Open gives the range of a handle, and what its user must wait for first.
func (bs *Blocks) Open(ref handle.Ref, access handle.Access) (handle.Pin, error) {
	if access == handle.ToView || access == handle.ToRead {
		if err := bs.Works.CheckUnspoiled(ref.Key()); err != nil {
			return handle.Pin{}, err
		}
	}
	pin, err := bs.openBlock(ref.Key(), access)
	if err != nil || pin.Size == 0 {
		return pin, err
	}
	pin.Region = pin.Slice(ref.Offset(), ref.Size())
	if access == handle.ToView || access == handle.ToRead || access == handle.ToWrite {
		pin.Queued = bs.Works.queuedOn(ref)
	}
	return pin, nil
}

// openBlock is Open for all of a handle's block, except that it does not look for stream work that has named those bytes.
func (bs *Blocks) openBlock(key ledger.Key, access handle.Access) (handle.Pin, error) {
	books := &bs.books.Ledger
	id := books.Find(key)
	if id == 0 {
		return handle.Pin{}, bs.books.Stale()
	}
	block := books.Block(id)
	switch {
	case !block.Memory.HasBytes() && access == handle.ToCheck:
		return handle.Pin{}, nil
	case !block.Memory.HasBytes():
		return handle.Pin{}, fmt.Errorf("%w: %v: the buffer is only a count, and has no bytes", core.ErrInvalid, bs.books.Place)
	case block.Frozen && access == handle.ToWrite:
		return handle.Pin{}, fmt.Errorf("%w: %v: the buffer is the entry of a cache, which does not change", core.ErrInvalid, bs.books.Place)
	case block.Lazy:
		return bs.openLazy(key, id, access)
	}
	pin := handle.Pin{Region: bs.books.Source.Locate(block), Unpinner: bs.unpinner}
	if bs.books.Place.Node != "" && pin.Revoked() != nil { // a pool on a mapped connection
		return handle.Pin{}, pin.Revoked()
	}
	if !access.Pins() && !block.Dirty && !block.Clearing && bs.stepsOn(id).inherited == nil {
		bs.books.Publish(key, block)
	}
	switch {
	case access == handle.ToCheck:
		return pin, nil
	case access == handle.ToZero:
		pin.Dirt = bs.books.BeginClearing(id)
	case block.Dirty:
		bs.ClearAll(Party{}, []ledger.Key{key}, func(error) {})
	}
	// A caller that wants only the address must wait for a clearing by the host. It need not wait for a clearing on a stream,
	// because the stream runs the caller's work after it.
	if steps := bs.stepsOn(id); access.Pins() || block.Clearing && steps.last != nil && steps.last.Work == nil {
		pin.After = steps.last
	} else if access == handle.ToView {
		pin.After = steps.inherited
	}
	if access.Pins() {
		books.Pin(id)
		pin.Block = id
	}
	return pin, nil
}

// endStep takes a finished step off a block, starts the step behind it, and unpins the block.
func (bs *Blocks) endStep(id ledger.BlockID, step *handle.Step) {
	on := bs.stepsAt(id)
	if on.last == step {
		on.last = nil
	}
	if on.inherited == step {
		on.inherited = nil
	}
	if startNext := bs.behind[stepOnBlock{step, id}]; startNext != nil {
		delete(bs.behind, stepOnBlock{step, id})
		startNext()
	}
	bs.books.Unpin(id)
}

func newStep() *handle.Step { return &handle.Step{Done: make(chan struct{})} }

func (bs *Blocks) beginStep(id ledger.BlockID, step *handle.Step) {
	bs.books.Ledger.Pin(id)
	bs.setLast(id, step)
}

// ClearAll clears the dirty blocks of live handles, as a step of each and on one goroutine. It calls done in a later turn.
func (bs *Blocks) ClearAll(party Party, keys []ledger.Key, done func(error)) {
	step, ids := newStep(), make([]ledger.BlockID, len(keys))
	var earlier []stepOnBlock // stream work of the memory's last holders
	for i, key := range keys {
		ids[i] = bs.books.Ledger.Find(key)
		if last := bs.stepsOn(ids[i]).last; last != nil {
			earlier = append(earlier, stepOnBlock{last, ids[i]})
		}
		bs.beginStep(ids[i], step)
	}
	start, awaited := bs.prepareClearing(party, step, ids, done), len(earlier)
	for _, before := range earlier {
		bs.behind[before] = func() {
			if awaited--; awaited == 0 {
				start()
			}
		}
	}
	if awaited == 0 {
		start()
	}
}

// prepareClearing gives a function that starts a worker to clear the blocks. The step must already be queued on each of
// them.
func (bs *Blocks) prepareClearing(party Party, step *handle.Step, ids []ledger.BlockID, done func(error)) (start func()) {
	regions, dirt := make([]transfer.Region, len(ids)), make([]transfer.Dirt, len(ids))
	for i, id := range ids {
		regions[i], dirt[i] = bs.books.Source.Locate(bs.books.Ledger.Block(id)), bs.books.BeginClearing(id)
	}
	clearAll := func() (err error) {
		for i := 0; i < len(regions) && err == nil; i++ {
			err = dirt[i].Each(regions[i], transfer.Zero)
		}
		return err
	}
	finish := func(err error) {
		step.Err = err
		bs.post(func() {
			for _, id := range ids {
				bs.books.EndClearing(id, err == nil)
				bs.endStep(id, step)
			}
			done(err)
		})
		close(step.Done)
	}
	return func() { bs.Workers.Go(party, bs.books.Place, clearAll, finish) }
}
