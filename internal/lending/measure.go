package lending

import (
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/treap"
)

// This file describes requests and blocks to admission.

// toAdmit gives what admission must know of a request in a budget.
func (b *Books) toAdmit(in *admission.Budget, r *request.Request) admission.Request {
	admitted := admission.Request{
		Budget: in, Size: int64(r.Size), Extent: int64(r.Size), Worst: int64(r.Size), Stream: r.Stream, Priority: r.Priority,
		Shape: uint64(r.Alignment) + treap.Scramble(uint64(r.Most)+treap.Scramble(uint64(r.Resizes))),
		Try:   !r.Wait, Passive: r.Passive, Spare: r.Spare, Moves: r.Moves, Counts: r.Count != ledger.NoCount,
	}
	if r.All != nil {
		for _, size := range r.All.Sizes {
			admitted.Shape = treap.Scramble(admitted.Shape) + uint64(size)
		}
	}
	if in.Slot != 0 {
		admitted.Extent, admitted.Worst = b.measure(r)
	}
	return admitted
}

// measure gives the Extent and the Worst of a request in a share or claim.
func (b *Books) measure(r *request.Request) (extent, worst int64) {
	add := func(size, most int, sign int64) {
		if size > 0 || most > 0 {
			least, each := b.Tenants.Measure(size, r.Alignment, most, r.Count)
			extent, worst = extent+sign*least, worst+sign*each*int64(min(size, 1)) // an empty buffer says nothing of the waste to come
		}
	}
	switch {
	case r.All != nil:
		for _, size := range r.All.Sizes {
			add(size, r.Most, +1)
		}
	case r.InPlace || r.Moves:
		block := b.Ledger.BlockOf(r.Resizes)
		add(block.Size+r.Size, block.Most, +1)
		add(block.Size, block.Most, -1)
		worst = max(worst, extent)
	default:
		add(r.Size, r.Most, +1)
	}
	return extent, worst
}

// lent gives what admission counts of a block, if it had some size.
func (b *Books) lent(block *ledger.Block, size int) admission.Lent {
	if block.Leaving {
		return admission.Lent{}
	}
	lent := admission.Lent{Size: int64(size), Spare: block.Spare}
	if block.Budget != 0 && size > 0 {
		lent.Extent, lent.Worst = b.Tenants.Measure(size, block.Alignment(), block.Most, block.Memory.Count)
	}
	return lent
}

// NoteFootprint follows each change in the memory of a budget.
func (b *Books) NoteFootprint(in *admission.Budget) {
	if in.Slot != 0 {
		footprint, gap := b.Tenants.Footprint(in.Slot)
		b.Queue.SetFootprint(in, footprint, gap)
	}
}
