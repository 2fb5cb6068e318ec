package admission

import "math"

// A rank is a place in the order of service.
type rank struct {
	priority    int
	age, ticket uint64 // the age is the ticket of its claim, or else its own
}

func (r rank) before(other rank) bool {
	if r.priority != other.priority {
		return r.priority > other.priority
	}
	return r.age < other.age || r.age == other.age && r.ticket < other.ticket
}

// A cohort is the blocks that were live when a drain failed. They are lasting for the waiter that it was for, and for those
// behind it. They are not for those ahead of it: in a full budget of slow holders, short drains for small waiters fail all
// the time, and an older, large one would never see the lasting blocks make way.
type cohort struct {
	from     rank
	epoch    uint32 // the blocks that were charged before this one began
	bytes    int64  // of those that are still live
	inClaims int64

	// As they were at the failure.
	lastTicket uint64
	firstBytes int64
	required   int64 // by the claims
}

// Past this many, a new cohort takes the place of the last.
const mostCohorts = 8

// cohorts are in the order of their ranks, which is also that of their epochs. So each includes those before it. The first
// applies to all who are ahead of it too.
type cohorts []cohort

// of gives the cohort that is lasting for a rank.
func (cs cohorts) of(r rank) cohort {
	for i := len(cs) - 1; i >= 0; i-- {
		if i == 0 || !r.before(cs[i].from) {
			return cs[i]
		}
	}
	return cohort{}
}

// add makes c the last, and drops those that apply to no waiter.
func (cs *cohorts) add(c cohort, anyBetween func(from, until rank) bool) {
	old := *cs
	if len(old) == 0 {
		old = cohorts{{from: foremost}} // nothing is lasting for those ahead of c
	}
	kept := old[:0]
	for i, earlier := range old {
		until := c.from
		if i+1 < len(old) && old[i+1].from.before(until) {
			until = old[i+1].from
		}
		if i == 0 {
			earlier.from = foremost
		}
		if len(kept) < mostCohorts-1 && earlier.from.before(until) && anyBetween(earlier.from, until) {
			kept = append(kept, earlier)
		}
	}
	*cs = append(kept, c)
}

var foremost = rank{priority: math.MaxInt}

// credit takes a block out, of which taken bytes have come back to the budget.
func (cs *cohorts) credit(taken int64, epoch uint32, inClaim bool, size int64) {
	for i := range *cs {
		c := &(*cs)[i]
		if epoch >= c.epoch {
			continue
		}
		c.bytes -= taken
		if inClaim {
			c.inClaims -= size
		}
	}
	if n := len(*cs); n > 0 && (*cs)[n-1].bytes <= 0 {
		*cs = (*cs)[:0]
	}
}
