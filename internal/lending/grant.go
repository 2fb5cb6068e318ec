package lending

import (
	"math/bits"

	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// grant gets memory for a new buffer, for several, or for a lazy block. w is nil for a newcomer.
func (b *Books) grant(admitted admission.Request, r *request.Request, lazy ledger.BlockID, w *Waiter) (ledger.Key, admission.Obstacle, error) {
	in := admitted.Budget
	want := b.want(in, r, w)
	var entry *admission.Entry
	if w != nil {
		entry = &w.entry
	}
	want.Allowance = b.Queue.Allowance(admitted, entry)
	defer b.NoteFootprint(in)
	if r.Moves {
		return b.Resizes.move(in, r, *want, w, entry)
	}
	if r.InPlace {
		obstacle, err := b.Resizes.grow(in, r, *want, entry)
		return r.Resizes, obstacle, err
	}
	if r.All != nil {
		obstacle, err := b.grantAll(in, r, *want, w, entry)
		return 0, obstacle, err
	}
	memory, obstacle, err := b.Source.Take(want)
	if err != nil {
		return 0, obstacle, err
	}
	if lazy == 0 {
		return b.lend(in, r, r.Size, memory, b.ownerFor(r, w), entry), admission.None, nil
	}
	block := b.Ledger.Block(lazy)
	block.Memory, block.Lazy = memory, false
	b.Ledger.Placed(lazy)
	b.charge(in, lazy, r, entry)
	return 0, admission.None, nil
}

// want gives the source's view of a request, which is good until the next call. It is filled in place, since a copy of what was
// just stored in pieces stalls the processor.
func (b *Books) want(in *admission.Budget, r *request.Request, w *Waiter) *Want {
	want := &b.wanted
	want.Size, want.Alignment, want.Most, want.Stream, want.Tenant = r.Size, max(r.Alignment, 1), r.Most, r.Stream, in.Slot
	want.Count, want.Spare, want.Allowance = r.Count, r.Spare, admission.Allowance{}
	want.Inspects, want.Holds, want.Try, want.Ticket = inspects(in, r), r.Resizes != 0, !r.Wait, b.Queue.NextTicket()
	if w != nil {
		want.Ticket = w.entry.Ticket
	}
	return want
}

func (b *Books) grantAll(in *admission.Budget, r *request.Request, want Want, w *Waiter, entry *admission.Entry) (admission.Obstacle, error) {
	memory := make([]ledger.Memory, len(r.All.Sizes))
	if obstacle, err := b.Source.TakeAll(want, r.All.Sizes, memory); err != nil {
		return obstacle, err
	}
	for i, size := range r.All.Sizes {
		if size > 0 || r.Most > 0 {
			r.All.Keys[i] = b.lend(in, r, size, memory[i], b.ownerFor(r, w), entry)
		}
	}
	return admission.None, nil
}

// ownerFor counts a use of a request's owner. A waiter's is the actor that had that PID when it was parked.
func (b *Books) ownerFor(r *request.Request, w *Waiter) ledger.Owner {
	if w == nil {
		return b.useOwner(r.Who())
	}
	if w.owner != 0 {
		b.Owners.UseAgain(w.owner)
	}
	return w.owner
}

// lend records a new block and its first handle, which takes over a use of the owner. e is the entry that waited, or nil.
func (b *Books) lend(in *admission.Budget, r *request.Request, size int, memory ledger.Memory, owner ledger.Owner, e *admission.Entry) ledger.Key {
	id, block := b.Ledger.Add()
	block.Memory, block.Size, block.Lazy, block.ForPool, block.Arriving = memory, size, r.Lazy, r.Pool != 0, b.Resizes.arriving
	if r.Given != 0 {
		b.keepOptions(id, r)
	}
	if in.Slot != 0 {
		block.Budget = in.Slot
		in.Own++
	}
	if !r.Lazy {
		b.charge(in, id, r, e)
	}
	key := b.Ledger.Issue(id, r.Note(), owner)
	if in.Slot != 0 || b.Now != nil { // spares the usual block a call
		b.record(key, in, r.Resizes)
	}
	if b.Tracker != nil {
		b.Tracker.Lent(key)
	} else if b.publishing && !r.Dirty && !r.Lazy && r.Stream == nil {
		b.Publish(key, block)
	}
	return key
}

// keepOptions notes in a block what Like reads back. The tag and the owner belong to its handles.
func (b *Books) keepOptions(id ledger.BlockID, r *request.Request) {
	block, extra := b.Ledger.Block(id), extras{priority: r.Priority}
	block.AlignBits = uint8(bits.TrailingZeros(uint(max(r.Alignment, 1))))
	block.Zeroed, block.Uninitialized, block.Spare, block.Most = r.Zeroed, r.Uninitialized, r.Spare, r.Most
	if r.Lazy {
		extra.stream = r.Stream
	}
	if extra != (extras{}) {
		block.HasExtras, b.extras[id] = true, extra
	}
}

func (b *Books) extrasOf(id ledger.BlockID) extras {
	if !b.Ledger.Block(id).HasExtras {
		return extras{} // the map may still have those of an earlier block
	}
	return b.extras[id]
}

// Like gives a request for a block like that of a live handle. No default of a claim changes it.
func (b *Books) Like(key ledger.Key) request.Request {
	id := b.Ledger.Find(key)
	block, extra, note := b.Ledger.Block(id), b.extrasOf(id), b.Ledger.Note(key)
	r := request.Request{Size: block.Size, Stack: note.Stack, Options: request.Options{
		Given: request.EveryKind, Zeroed: block.Zeroed, Uninitialized: block.Uninitialized, Spare: block.Spare, Count: block.Memory.Count,
		Alignment: block.Alignment(), Priority: extra.priority, Most: block.Most, Tag: note.Tag, Stream: extra.stream,
	}}
	if owner := b.Ledger.OwnerOf(key); owner != 0 {
		r.Via = b.Owners.Who(owner)
	}
	return r
}

// charge counts a block that has just got its memory, and finds out what must happen before its first use.
func (b *Books) charge(in *admission.Budget, id ledger.BlockID, r *request.Request, e *admission.Entry) {
	block := b.Ledger.Block(id)
	block.Mark = b.Queue.Charge(in, b.lent(block, block.Size), e)
	if inspects(in, r) {
		b.forgetDirt(id)                                       // of an earlier block with this id
		b.inspect(in, r, id, b.Ledger.BlockOf(r.Resizes).Size) // a block that moves gets the old one's bytes up to there
	}
	if b.Checks != nil && block.Memory.HasBytes() {
		b.Checks.Lend(b.Source.Locate(block), r.Note())
	}
	if r.Stream != nil {
		b.inherit(id)
	}
}

// inherit makes a new block wait for the stream work, if any, that still uses its memory.
func (b *Books) inherit(id ledger.BlockID) {
	if reuser := b.Source.Reuser(); reuser != nil {
		if w := reuser.Inherit(b.Ledger.Block(id)); w != nil {
			b.Works.Inherited(id, w)
		}
	}
}
