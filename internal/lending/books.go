package lending

import (
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/checks"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/lease"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// Config describes the actor that lends.
type Config struct {
	Place   core.Place
	Name    string
	Source  Source
	Root    *admission.Budget // the root of Queue
	Queue   *admission.Queue  // counts the bytes, and has the order of the waiters
	Owners  Owners
	Table   *lease.Table // or nil
	Works   Works        // or nil
	Entries Entries      // nil until there is a cache
	Room    Room         // nil if nobody else draws on the same memory
	Tenants Tenants      // nil if there can be no share or claim
	Tracker Tracker      // or nil
	Checks  *checks.Book // nil while they are off
	Pool    Pool         // nil for a device
	// Now dates each new handle. It is nil without stacks, since a clock is slow beside a warm request.
	Now func() time.Time
}

// Books keeps a ledger, the source, the owners and the checks in step.
type Books struct {
	Config
	Ledger  ledger.Ledger
	Budgets Budgets
	Resizes Resizes

	spent      []spentBlock // not yet back at the source; kept here so that a crash in one Put loses no other
	returned   uint64
	changes    uint64 // counts the other events that may leave the source more room
	publishing bool
	wanted     Want

	extras map[ledger.BlockID]extras // of the blocks that have some
	dirt   map[ledger.BlockID]dirt
	parts  []core.Block // room for the answer of Source.Inspect
}

// extras are the options of a block that few have, and that would make every entry of the ledger larger.
type extras struct {
	priority int
	stream   request.Stream // of a lazy block, for when it gets its memory
}

type spentBlock struct {
	ledger.Block
	uncounted bool // it was on lease, or an idle entry
}

// Init makes b books in which nothing is lent. They must not be copied afterwards.
func (b *Books) Init(config Config) {
	b.Config, b.Ledger = config, ledger.New()
	b.extras, b.dirt = map[ledger.BlockID]extras{}, map[ledger.BlockID]dirt{}
	b.Budgets = Budgets{books: b}
	b.Resizes = Resizes{books: b, watches: map[ledger.BlockID]*pinWatch{}, moves: map[ledger.Key]*PiecewiseMove{}}
}

// Stale is the error for a handle that is not live.
func (b *Books) Stale() error {
	return fmt.Errorf("%w: %v: the handle is not one that %s has out", core.ErrFreed, b.Place, b.Name)
}

// IsEmpty reports whether the source has all its memory back.
func (b *Books) IsEmpty() bool {
	return b.Ledger.Held() == 0 && len(b.spent) == 0 && b.Budgets.bySlot.Len() == 0
}

func (b *Books) supply() admission.Supply {
	supply := b.Source.Supply()
	supply.Returned = b.returned + b.changes
	return supply
}

// NoteChange has the waiters that the source has refused tried again.
func (b *Books) NoteChange() { b.changes++ }

// Returned counts the blocks that have come back.
func (b *Books) Returned() uint64 { return b.returned }

// Observe tells the queue the state of the source, for a question outside the usual course of a request.
func (b *Books) Observe() { b.Queue.Observe(b.supply()) }

// CheckOwner refuses an owner that cannot be watched.
func (b *Books) CheckOwner(who request.Owner) error {
	if who.PID == nil {
		return nil
	}
	if err := b.Owners.Check(who); err != nil {
		return fmt.Errorf("%v: %w", b.Place, err)
	}
	return nil
}

func (b *Books) useOwner(who request.Owner) ledger.Owner {
	if who.PID == nil {
		return 0
	}
	return b.Owners.Use(who)
}

// PutEarly gives the source the memory of a freed block that only work on one stream pins, of which w is the last.
func (b *Books) PutEarly(id ledger.BlockID, w *handle.Work) error {
	block := b.Ledger.Block(id)
	busy := *block
	b.Ledger.Unlist(id)
	b.vacate(block, 0, block.Size)
	b.discharge(block)
	block.Lazy, block.Returning, block.Budget = true, false, 0
	b.returned++
	defer b.NoteFootprint(b.Budgets.Of(&busy))
	return b.Source.Reuser().PutBusy(&busy, w)
}

// WorkEnded follows the end of any stream work.
func (b *Books) WorkEnded(w *handle.Work) {
	if reuser := b.Source.Reuser(); reuser != nil && reuser.Ended(w) {
		b.returned++
	}
}

// Free ends a handle. The stack is its caller's, for the checks.
func (b *Books) Free(key ledger.Key, stack callstack.Stack) error {
	id := b.Ledger.Find(key)
	if id == 0 {
		return b.Stale()
	}
	if b.Tracker != nil {
		if kept, err := b.Tracker.Ending(key); kept || err != nil {
			return err
		}
	}
	block := b.Ledger.Block(id)
	if b.Checks != nil && block.IsCounted() && block.Memory.HasBytes() {
		b.Checks.Freed(b.Source.Locate(block).Addr, stack)
	}
	if spent := b.end(key, id, block); !spent {
		return nil
	}
	return b.put(block)
}

// end is what Free and Drop have in common. The caller must put a block that is spent.
func (b *Books) end(key ledger.Key, id ledger.BlockID, block *ledger.Block) (spent bool) {
	owner, spent := b.retire(key)
	if owner != 0 {
		b.Owners.Release(owner)
	}
	if block.Watched {
		b.Resizes.rejoinTail(id)
	}
	if !spent {
		b.noteReturning(id)
	}
	return spent
}

func (b *Books) noteReturning(id ledger.BlockID) {
	if block := b.Ledger.Block(id); block.Entry != 0 {
		b.Entries.Released(id)
	} else if block.IsFreed() && block.IsCounted() {
		block.Returning = true
		b.Queue.Returning(b.Budgets.Of(block), b.lent(block, block.Size).Size)
		if b.Works != nil {
			b.Works.Freed(id)
		}
	}
}

func (b *Books) put(block *ledger.Block) error {
	if block.Budget == 0 && !block.Returning && block.IsCounted() && b.Checks == nil { // all that the rest would do for the usual block
		b.Queue.Credit(b.Root, admission.Lent{Size: int64(block.Size), Spare: block.Spare}, block.Mark)
		b.returned++
		return b.Source.Put(block)
	}
	b.vacate(block, 0, block.Size)
	b.discharge(block)
	if block.Lazy {
		return nil
	}
	b.returned++
	defer b.NoteFootprint(b.Budgets.Of(block))
	if b.Checks != nil && !block.Adopted && block.Memory.HasBytes() {
		b.Checks.Return(b.Source.Locate(block).Addr)
	}
	return b.Source.Put(block)
}

func (b *Books) discharge(block *ledger.Block) {
	in := b.Budgets.Of(block)
	if block.Returning {
		b.Queue.Returning(in, -b.lent(block, block.Size).Size)
	}
	if block.IsCounted() {
		b.Queue.Credit(in, b.lent(block, block.Size), block.Mark)
	}
	if in.Slot != 0 {
		in.Own--
		if in.Own == 0 {
			b.Budgets.NoteEmptied(in)
		}
	}
}

// Drop ends a handle, unless it has ended, and leaves its block to PutSpent. Unlike Free it calls no foreign code.
func (b *Books) Drop(key ledger.Key) {
	id := b.Ledger.Find(key)
	if id == 0 {
		return
	}
	if b.Tracker != nil {
		if kept, _ := b.Tracker.Ending(key); kept { // no handle that it would refuse has an owner
			return
		}
	}
	if spent := b.end(key, id, b.Ledger.Block(id)); spent {
		b.putLater(id)
	}
}

// Unpin takes a pin from a block.
func (b *Books) Unpin(id ledger.BlockID) {
	block := b.Ledger.Block(id)
	if spent := b.Ledger.Unpin(id); spent && (!block.Lazy || block.Budget != 0) {
		b.putLater(id)
	}
	if block.Entry != 0 && block.IsFreed() {
		b.Entries.Released(id)
	}
	if block.Watched && !block.IsPinned() {
		b.Resizes.unpinned = append(b.Resizes.unpinned, id)
	}
}

func (b *Books) putLater(id ledger.BlockID) {
	b.spent = append(b.spent, spentBlock{Block: *b.Ledger.Block(id)})
}

// HasSpent reports whether PutSpent has work.
func (b *Books) HasSpent() bool { return len(b.spent) > 0 }

// PutSpent gives the source one of the blocks that Unpin and Drop have spent.
func (b *Books) PutSpent() error {
	last := len(b.spent) - 1
	block := &b.spent[last]
	b.spent = b.spent[:last]
	if block.uncounted {
		return b.Source.Put(&block.Block)
	}
	return b.put(&block.Block)
}

// Adopt lends memory that the source knows of, and that counts in no budget. r has its size, note and owner.
func (b *Books) Adopt(in *admission.Budget, r *request.Request, memory ledger.Memory) ledger.Key {
	id, block := b.Ledger.Add()
	block.Memory, block.Size, block.Adopted, block.Budget = memory, r.Size, true, in.Slot
	if in.Slot != 0 {
		in.Own++
	}
	return b.issue(id, r.Note(), b.useOwner(r.Who()), 0)
}

// issue makes a handle, which may replace another.
func (b *Books) issue(id ledger.BlockID, note ledger.Note, owner ledger.Owner, replaced ledger.Key) ledger.Key {
	key := b.Ledger.Issue(id, note, owner)
	b.Ledger.Replace(replaced, key)
	b.record(key, b.Budgets.Of(b.Ledger.Block(id)), replaced)
	return key
}

// record notes what reports need of a new handle. One that replaces another takes over its age.
func (b *Books) record(key ledger.Key, in *admission.Budget, replaced ledger.Key) {
	b.Ledger.Enroll(key, in)
	switch {
	case b.Now == nil:
	case b.Ledger.Find(replaced) != 0:
		b.Ledger.SetSince(key, b.Ledger.Since(replaced))
	default:
		b.Ledger.SetSince(key, b.Now())
	}
}

// Retain makes a second handle.
func (b *Books) Retain(key ledger.Key, owner request.Owner, stack callstack.Stack) (ledger.Key, error) {
	id := b.Ledger.Find(key)
	if id == 0 {
		return 0, b.Stale()
	}
	return b.issue(id, ledger.Note{Tag: b.Ledger.Note(key).Tag, Stack: stack}, b.useOwner(owner), 0), nil
}

// Give replaces a handle by one that is the owner's.
func (b *Books) Give(key ledger.Key, owner request.Owner) (ledger.Key, error) {
	id := b.Ledger.Find(key)
	if id == 0 {
		return 0, b.Stale()
	}
	if err := b.CheckOwner(owner); err != nil {
		return 0, err
	}
	if b.Tracker != nil {
		if err := b.Tracker.MayGive(key); err != nil {
			return 0, err
		}
	}
	given := b.issue(id, b.Ledger.Note(key), b.useOwner(owner), key)
	return given, b.Free(key, callstack.Stack{})
}

// Disown leaves a live handle with no owner.
func (b *Books) Disown(key ledger.Key) {
	if owner := b.Ledger.OwnerOf(key); owner != 0 {
		b.Ledger.SetOwner(key, 0)
		b.Owners.Release(owner)
	}
}
