package admission

import (
	"cmp"
	"iter"
	"time"
)

// This file finds who lacks memory in a budget, and how much. pressure.go asks caches for that.

// How long a try that was refused counts as a need, so that a cache can give way before it comes again.
const refusalMemory = 250 * time.Millisecond

// lack is who lacks memory in one budget.
type lack struct {
	// These are as of the chooser's last visit.
	waiter  *Entry // the first for which this budget has no room
	outward *Entry // the first that only a budget around this one keeps waiting

	room Room // of the root

	lowering bool
	target   int64

	refused     Request // a try; its Budget is nil if there is none
	refusedEnds time.Time
}

func (l *lack) isAlert() bool {
	return l.waiter != nil || l.outward != nil || l.lowering || l.refused.Budget != nil || l.room.Shed > 0
}

func (l *lack) isLowering() bool { return l.lowering || l.room.Overdrawn }

// A shortage is memory that is missing in a budget, less what is on its way back.
type shortage struct {
	asker  *Budget
	need   int64
	ticket uint64 // of the waiter, or 0
}

// needFrom gives what a holder in b could usefully free. What it holds within a Min would not reach an asker outside that share.
func (s shortage) needFrom(b *Budget) int64 {
	need := s.need
	for ; !s.asker.IsWithin(b); b = b.parent {
		need = min(need, b.taken().minus(b.min).larger()-b.returning)
	}
	return max(need, 0)
}

// findShortage notes a budget's waiter and outward. Of its own waiters it looks at the first, the smallest and the first that it has room
// for, and likewise of the shares inside.
func (q *Queue) findShortage(b *Budget) {
	h, l := b.interior, &b.pressure.lack
	l.waiter, l.outward = nil, nil
	least := min(h.order.summary().needy, h.shares.summary().needy)
	if least == nothing {
		return
	}
	g := gate{view: q.within(b), in: b, unclaimed: q.within(b).unclaimed(b), open: unbounded, lane: unbounded, firstBlock: unbounded}
	note := func(e *Entry) *Entry {
		switch {
		case e == nil:
		case e.bucket.setback.stands() && b.parent == nil || !g.allows(e.Request):
			l.waiter = cmp.Or(l.waiter, e)
		case b.parent != nil:
			l.outward = cmp.Or(l.outward, e)
		}
		return e
	}
	look := func(own, inner func(*summary) bool) {
		inOrder(b, func() *Entry { return note(h.order.find(own).firstOrNil()) }, inner, func(share *Budget) *Entry { return note(share.pressure.outward) })
	}
	look(isNeedy, isNeedy)
	if l.waiter == nil {
		isSmallest := func(s *summary) bool { return s.needy <= least }
		look(isSmallest, isSmallest)
	}
	if l.outward == nil && b.parent != nil {
		hasRoom := func(s *summary) bool { return isNeedy(s) && (s.refused || g.passes(s)) }
		mayHaveRoom := func(s *summary) bool { return isNeedy(s) && (s.refused || g.mayPass(s)) }
		look(hasRoom, mayHaveRoom)
	}
}

// IsShort reports whether any budget has a waiter, a refused try that is remembered, or a limit that is being lowered.
func (q *Queue) IsShort() bool { return q.exceptions > 0 }

// forgetWaiter follows the Remove of an entry.
func (q *Queue) forgetWaiter(e *Entry) {
	for b := e.Budget.member(); b != nil; b = b.parent {
		l := &b.pressure.lack
		if d := &b.interior.drain; d.candidate == e {
			d.candidate = nil
		}
		if l.waiter == e {
			l.waiter = nil
			q.addChore(b)
		}
		if l.outward == e {
			l.outward = nil
			q.addChore(b)
		}
	}
}

// Lacking yields, oldest first, the waiters of the share that b first has no room for. That is nobody if b has room for all.
func (b *Budget) Lacking() iter.Seq[*Entry] {
	if b.IsClaim() || b.pressure.waiter == nil {
		return func(func(*Entry) bool) {}
	}
	return b.pressure.waiter.Budget.member().interior.arrivals.All()
}

// spare gives what may be lent in b without taking anything that somebody needs there.
func (q *Queue) spare(b *Budget) int64 {
	l, besideOthers := &b.pressure.lack, int64(unbounded)
	if b.parent == nil {
		besideOthers = l.room.Spare - b.taken().larger()
	}
	switch {
	case l.waiter != nil || l.isLowering() || b.interior.drain.head != nil:
		return 0
	case l.refused.Budget == nil:
		return besideOthers
	case b.parent == nil:
		return min(q.view().unclaimed(b).smaller()-max(l.refused.Size, l.refused.Extent)-q.grain, besideOthers)
	default:
		return q.within(b).unclaimed(b).smaller() - l.refused.Size
	}
}

// Refused remembers a try for a while, as a need.
func (q *Queue) Refused(r Request) {
	if r.Spare || !q.HasCaches() {
		return
	}
	in := r.Budget
	if !r.isPastMost() {
		in = cmp.Or(q.obstruction(r), q.root)
	}
	if in.pressure != nil && r.Size >= in.pressure.refused.Size {
		q.setRefused(in, r)
	}
}

// Served forgets a refused try that this request may have repeated.
func (q *Queue) Served(r Request) {
	for b := r.Budget; b != nil && q.refusals > 0 && !r.Spare; b = b.parent {
		if b.pressure != nil && b.pressure.refused.Budget == r.Budget && r.Size >= b.pressure.refused.Size {
			q.setRefused(b, Request{})
		}
	}
}

func (q *Queue) setRefused(b *Budget, r Request) {
	l := &b.pressure.lack
	change := oneIf(r.Budget != nil) - oneIf(l.refused.Budget != nil)
	q.exceptions, q.refusals = q.exceptions+change, q.refusals+change
	l.refused, l.refusedEnds = r, time.Time{}
	q.touch(b)
	q.addChore(b)
}

// appendShortages adds what is missing in b now.
func (q *Queue) appendShortages(all []shortage, b *Budget) []shortage {
	add := func(in, asker *Budget, need int64, ticket uint64) {
		if need > in.returning {
			all = append(all, shortage{asker, need - in.returning, ticket})
		}
	}
	l := &b.pressure.lack
	if e := b.firstPastMost(); e != nil {
		add(b, b, q.shortfall(b, e.Request), e.Ticket)
	}
	if e := l.waiter; e != nil {
		add(b, e.Budget, q.missingForEquals(b, e), e.Ticket)
	}
	// The first waiter of a budget speaks for the rest. But caches within a Min give way only to their own share.
	if e := l.outward; e != nil && b.min.Bytes > 0 {
		if in := cmp.Or(q.obstruction(e.Request), q.root); in.pressure.waiter != e {
			add(in, e.Budget, q.missing(in, e), e.Ticket)
		}
	}
	if r := l.refused; r.Budget != nil && r.Budget.Phase == Open {
		add(b, r.Budget, q.shortfall(b, r), 0)
	}
	if l.lowering {
		add(b, b, q.Excess(b, l.target), 0)
	}
	add(b, b, l.room.Shed, 0)
	return all
}

// firstPastMost gives the oldest waiter of a claim that needs a spill, or nil.
func (b *Budget) firstPastMost() (first *Entry) {
	for bucket := range b.claim.buckets.All() {
		if e := bucket.first(); e.isPastMost() && !e.Spare && (first == nil || e.Ticket < first.Ticket) {
			first = e
		}
	}
	return first
}

// missing gives what must come back in b for a waiter. The source may have refused it for more than admission can measure.
func (q *Queue) missing(b *Budget, e *Entry) int64 {
	switch need, obstacle := q.shortfall(b, e.Request), e.bucket.setback.obstacle; {
	case obstacle.HoldsATry():
		return 0
	case obstacle == AwaitsTime:
		return e.Size
	case obstacle == AwaitsFree:
		return max(need, e.Extent+q.root.unusedMins.Footprint-q.retries.supply.Free, min(q.grain, q.whole(e.Extent)))
	default:
		return need
	}
}

// missingForEquals adds the equal requests behind a waiter, as far as its own share could hold them.
func (q *Queue) missingForEquals(b *Budget, e *Entry) int64 {
	missing := q.missing(b, e)
	if missing == 0 || e.Budget.IsClaim() {
		return missing
	}
	couldHold := b.limit.Bytes
	if e.Budget != b {
		couldHold = q.within(e.Budget).room(e.Budget).Bytes
	}
	equals := min(int64(e.bucket.entries.Len()), couldHold/max(e.Size, 1))
	return missing + max(equals-1, 0)*e.Size
}
