package admission

// This file remembers which blocks have outlived a drain. drain.go says what that is for.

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

func (q *Queue) makeLasting(b *Budget, from rank) {
	d := &b.interior.drain
	q.epoch++
	d.epoch, d.passing, d.wasted = q.epoch, 0, 0
	d.lasting.add(cohort{
		from: from, epoch: q.epoch, bytes: b.taken().Bytes, inClaims: b.claimed,
		lastTicket: q.lastTicket, firstBytes: b.taken().Bytes, required: q.required(b).larger(),
	}, b.anyWaiterBetween)
}

// anyWaiterBetween looks in each share inside b at the priority of its first waiter only, and not at all in one that keeps its waiters
// out by itself.
func (b *Budget) anyWaiterBetween(from, until rank) bool {
	var hasNone func(share *Budget) bool
	hasNone = func(share *Budget) bool {
		h := share.interior
		return (h.arrivals.Len() == 0 || !h.order.hasAgeBetween(from, until)) && h.shares.tree.Root().walk(isNeedy, hasNone)
	}
	return b.interior.order.hasBetween(from, until) || !b.interior.shares.tree.Root().walk(isNeedy, hasNone)
}

// forgetLasting is for a change of what is set aside, after which the cohorts' sums are wrong.
func (q *Queue) forgetLasting(b *Budget) {
	d := &b.interior.drain
	q.epoch++
	d.lasting, d.epoch, d.passing = d.lasting[:0], q.epoch, 0
}
