package lending

import (
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// grant gets memory for a new buffer, for several, or for a lazy block. w is nil for a newcomer.
func (b *Books) grant(a *Account, r *request.Request, lazy ledger.BlockID, w *Waiter) (ledger.Key, admission.Obstacle, error) {
	want := b.want(r, w)
	want.Leave = b.Queue.MustLeave(&a.Budget, int64(r.Size))
	var entry *admission.Entry
	if w != nil {
		entry = &w.entry
	}
	if r.InPlace {
		obstacle, err := b.Resizes.grow(a, r, *want, entry)
		return r.Resizes, obstacle, err
	}
	if r.All != nil {
		obstacle, err := b.grantAll(a, r, *want, w, entry)
		return 0, obstacle, err
	}
	memory, obstacle, err := b.Source.Take(want)
	if err != nil {
		return 0, obstacle, err
	}
	if lazy == 0 {
		return b.lend(a, r, r.Size, memory, b.ownerFor(r, w), entry), admission.None, nil
	}
	block := b.Ledger.Block(lazy)
	block.Memory, block.Lazy = memory, false
	b.charge(a, block, r, entry)
	return 0, admission.None, nil
}

// want is good until the next call. It is filled in place, since a copy of what was just stored in pieces stalls the processor.
func (b *Books) want(r *request.Request, w *Waiter) *Want {
	want := &b.wanted
	want.Size, want.Alignment, want.Most, want.Stream, want.Leave = r.Size, r.Alignment, r.Most, r.Stream, 0
	want.Zeroed, want.Holds, want.Try, want.Ticket = r.Zeroed, r.Resizes != 0, !r.Wait, b.Queue.NextTicket()
	if w != nil {
		want.Ticket = w.entry.Ticket
	}
	return want
}

func (b *Books) grantAll(a *Account, r *request.Request, want Want, w *Waiter, entry *admission.Entry) (admission.Obstacle, error) {
	memory := make([]ledger.Memory, len(r.All.Sizes))
	if obstacle, err := b.Source.TakeAll(want, r.All.Sizes, memory); err != nil {
		return obstacle, err
	}
	for i, size := range r.All.Sizes {
		if size > 0 {
			r.All.Keys[i] = b.lend(a, r, size, memory[i], b.ownerFor(r, w), entry)
		}
	}
	return admission.None, nil
}

// ownerFor counts a use of a request's owner. A waiter's is the actor that had that PID when it was parked.
func (b *Books) ownerFor(r *request.Request, w *Waiter) ledger.Owner {
	switch {
	case r.Owner.PID == nil:
		return 0
	case w == nil:
		return b.Owners.Use(r.Owner)
	}
	b.Owners.UseAgain(w.owner)
	return w.owner
}
