package ledger

import (
	"iter"

	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/slots"
)

// Rosters says which entries of some table are in each share or claim, so that listing one tenant reads nothing of the others.
//
// An entry has a seat in the roster of its own budget, and one in that of each share around it. It keeps those seats until it is
// removed. So a listing that goes through the seats over many turns meets each entry that lasts exactly once, and needs no cursor.
// The root has no roster, since the table itself serves. The zero Rosters is empty.
type Rosters struct {
	byBudget  slots.List[slots.Table[seated]] // by the budget's Slot
	innermost slots.List[seat]                // by the entry's number
}

// seat is a place in a roster. The zero seat is none.
type seat struct{ budget, index uint32 }

type seated struct {
	number uint32 // 0 while the seat is empty
	outer  seat   // the same entry's, in the share around
}

// Add enters a number, which is not 0, for a budget.
func (r *Rosters) Add(number uint32, in *admission.Budget) {
	if in.Slot != 0 {
		*r.innermost.Reach(number) = r.take(number, in)
	}
}

func (r *Rosters) take(number uint32, in *admission.Budget) seat {
	if in.Slot == 0 {
		return seat{}
	}
	outer := r.take(number, in.Parent())
	index := r.byBudget.Reach(in.Slot).Add(seated{number, outer})
	return seat{in.Slot, index}
}

// Remove undoes Add, for a number that is in a share or claim.
func (r *Rosters) Remove(number uint32) {
	for at := *r.innermost.At(number); at.budget != 0; {
		roster := r.byBudget.At(at.budget)
		outer := roster.At(at.index).outer
		roster.Remove(at.index)
		if roster.Len() == 0 {
			roster.Rewind() // or the next budget with this Slot would have to pass all the empty seats
		}
		at = outer
	}
}

// Page yields the numbers in a budget's seats from one up to another, and reports whether there are later seats. For the root it
// yields every number in that range below bound, whether or not it is in use.
func (r *Rosters) Page(in *admission.Budget, from, to, bound int) (numbers iter.Seq[uint32], more bool) {
	var roster *slots.Table[seated]
	switch {
	case in.Slot == 0:
	case in.Phase == admission.Closed: // its Slot may be another's by now
		bound = 0
	default:
		roster = r.byBudget.Reach(in.Slot)
		bound = roster.Bound()
	}
	return func(yield func(uint32) bool) {
		for index := max(from, 1); index < min(to, bound); index++ {
			number := uint32(index)
			if roster != nil {
				number = roster.At(number).number
			}
			if number != 0 && !yield(number) {
				return
			}
		}
	}, to < bound
}
