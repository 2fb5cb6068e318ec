package lending

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/slots"
)

const mostBudgets = 1 << 20

// Budgets opens and closes the shares and claims of one actor, and finds the one that a block is in.
type Budgets struct {
	// Emptied collects the closing budgets whose last block or waiter may have gone. The actor takes them out.
	Emptied []*admission.Budget

	books      *Books
	bySlot     slots.Table[*admission.Budget]
	lastSerial uint64
}

// Of gives the budget that a block is in.
func (bs *Budgets) Of(block *ledger.Block) *admission.Budget { return bs.At(block.Budget) }

// At gives the budget that has a slot.
func (bs *Budgets) At(slot uint32) *admission.Budget {
	if slot == 0 {
		return bs.books.Root
	}
	return *bs.bySlot.At(slot)
}

// CheckNesting refuses a parent in which no share or claim can be opened.
func (bs *Budgets) CheckNesting(parent *admission.Budget) error {
	place := bs.books.Place
	switch {
	case parent.Refusal != nil:
		return parent.Refusal
	case parent.IsClaim():
		return fmt.Errorf("%w: %v: %s is a claim, and can have no share or claim inside", core.ErrInvalid, place, parent.Keeper.Name())
	case bs.bySlot.Len() == mostBudgets:
		return fmt.Errorf("%w: %v: %d shares and claims are open, the most allowed", core.ErrOutOfMemory, place, mostBudgets)
	case !parent.MayNest():
		return fmt.Errorf("%w: %v: shares and claims nest at most %d deep", core.ErrInvalid, place, admission.MostDepth)
	}
	return nil
}

// CheckMin refuses a Min that cannot be set aside in parent now. Caches hear of that, as of a try that was refused.
func (bs *Budgets) CheckMin(parent *admission.Budget, least int64) error {
	if least == 0 {
		return nil
	}
	b := bs.books
	r := b.Queue.MinRequest(parent, least)
	if most := parent.Planned(); least > most || r.Extent > parent.FootprintCeiling() {
		return fmt.Errorf("%w: %v: a Min of %d, which keeps %d in whole pages, and the limits and the other shares' Min leave %d in %s",
			core.ErrTooLarge, b.Place, least, r.Extent, most, parent.Keeper.Name())
	}
	if claim := b.Queue.SqueezedBy(parent, least); claim != nil {
		return fmt.Errorf("%w: %v: a Min of %d would leave too little for %s, which has begun and may need %d of the %d that it can have now",
			core.ErrOutOfMemory, b.Place, least, nameFor(parent, claim), claim.Needs(), claim.Parent().Ceiling())
	}
	b.Observe()
	b.widen(r)
	if !b.Queue.MayAttempt(r) {
		b.Queue.Refused(r)
		return fmt.Errorf("%w: %v: a Min of %d is not free, since live blocks keep %d in whole pages%s",
			core.ErrOutOfMemory, b.Place, least, b.Root.Figures().Footprint, new(b.circumstances(parent, least)))
	}
	b.Queue.Served(r)
	return nil
}

// CheckDefaults refuses the options of a claim in parent with which not even one byte could be lent.
func (bs *Budgets) CheckDefaults(parent *admission.Budget, defaults *request.Options) error {
	if defaults.Most == 0 {
		return nil
	}
	if extent, _ := bs.books.Tenants.Measure(1, 1, defaults.Most, defaults.Count); extent > parent.FootprintCeiling() {
		return fmt.Errorf("%w: %v: Growable to %d keeps %d for each buffer here, and %s may keep %d",
			core.ErrTooLarge, bs.books.Place, defaults.Most, extent, parent.Keeper.Name(), parent.FootprintCeiling())
	}
	return nil
}

// OpenShare opens a share in parent, after CheckNesting and CheckMin.
func (bs *Budgets) OpenShare(share, parent *admission.Budget, least, limit int64) {
	bs.books.Queue.OpenShare(share, parent, least, limit)
	bs.number(share)
}

// OpenClaim opens a claim in parent, after CheckNesting.
func (bs *Budgets) OpenClaim(claim, parent *admission.Budget, most int64, defaults *request.Options) error {
	if ceiling := parent.Planned(); most > ceiling {
		return fmt.Errorf("%w: %v: a claim of %d, and the limits and the shares' Min leave %d in %s%s",
			core.ErrTooLarge, bs.books.Place, most, ceiling, parent.Keeper.Name(), bs.books.roomIfShortOf(most))
	}
	bs.books.Queue.OpenClaim(claim, parent, most, defaults.Alignment > 1 || defaults.Most > 0)
	bs.number(claim)
	return nil
}

func (bs *Budgets) number(opened *admission.Budget) {
	bs.lastSerial++
	opened.Slot, opened.Serial = bs.bySlot.Add(opened), bs.lastSerial
}

// Close drops what a share has set aside, or what a claim may yet need. Call Waiters.Refuse first.
func (bs *Budgets) Close(closing *admission.Budget) {
	bs.books.Queue.Close(closing)
	bs.books.changes++
}

// NoteEmptied adds a budget to Emptied, if it is closing.
func (bs *Budgets) NoteEmptied(emptied *admission.Budget) {
	if emptied.Phase == admission.Closing {
		bs.Emptied = append(bs.Emptied, emptied)
	}
}

// Forget drops a share or claim that is closing and empty.
func (bs *Budgets) Forget(closed *admission.Budget) {
	bs.books.Queue.Drop(closed)
	bs.bySlot.Remove(closed.Slot)
	bs.NoteEmptied(closed.Parent())
}
