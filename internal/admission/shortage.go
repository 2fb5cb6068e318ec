package admission

import (
	"cmp"
	"iter"
	"time"

	"github.com/allot/allot/internal/line"
)

// How long a try that was refused counts as a need, so that a cache can give way before it comes again.
const refusalMemory = 250 * time.Millisecond

// shortage is who lacks memory in one budget.
type shortage struct {
	waiter *Entry // the first for which it has no room, as of the last Next

	lowering bool
	target   int64

	refused     Request // a try; its Size is 0 if there is none
	refusedEnds time.Time
	inLine      line.Entry[*Budget] // while it is lowering, or has a refused try
}

// Shortage is memory that is missing in a budget, less what is on its way back.
type Shortage struct {
	In, Asker *Budget
	Need      int64
	Ticket    uint64 // of the waiter, or 0
	waiter    *Entry // in Queue.short
}

// NeedFrom gives what a holder in b could usefully free. It is 0 unless that would reach the asker.
func (s Shortage) NeedFrom(b *Budget) int64 {
	if !b.IsWithin(s.In) {
		return 0
	}
	need := s.Need
	for ; !s.Asker.IsWithin(b); b = b.parent {
		need = min(need, b.used-b.returning-b.min)
	}
	return max(need, 0)
}

// findShortages notes in which budgets the waiters lack room. In each member it looks at the first, the smallest, and the first that
// each share around them has room for.
func (q *Queue) findShortages() {
	q.forgetShortages()
	for _, member := range q.members {
		order := &member.host.order
		least := order.tree.Root().all.needy
		if least == nothing {
			continue
		}
		q.noteShortage(order.find(func(s *summary) bool { return s.needy != nothing }))
		q.noteShortage(order.find(func(s *summary) bool { return s.needy <= least }))
		v := q.view()
		for v.top = member; v.top.parent != nil; v.top = v.top.parent {
			g := gate{v, member, v.unclaimed(member), unbounded, unbounded}
			q.noteShortage(order.find(func(s *summary) bool { return s.needy != nothing && (s.refused != nothing || g.passes(s)) }))
		}
	}
}

func (q *Queue) noteShortage(waiter *bucket) {
	if waiter == nil {
		return
	}
	e := waiter.first()
	in, asker := q.view().obstruction(e.Request), e.Budget.member()
	if in == nil && waiter.refusal.stands() {
		in = q.root
	}
	if in == nil {
		return
	}
	for i := len(q.short) - 1; i >= 0 && q.short[i].Asker == asker; i-- {
		if q.short[i].In == in {
			return
		}
	}
	q.short = append(q.short, Shortage{In: in, Asker: asker, waiter: e})
	if in.host.shortage.waiter == nil {
		in.host.shortage.waiter = e
	}
}

// hasMinInside reports whether b, or a share around it inside outer, has a Min.
func (b *Budget) hasMinInside(outer *Budget) bool {
	for b != outer && b.min == 0 {
		b = b.parent
	}
	return b != outer
}

func (q *Queue) forgetShortages() {
	for _, s := range q.short {
		s.In.host.shortage.waiter = nil
	}
	q.short = q.short[:0]
}

// Lacking yields each budget that a waiter lacks room in, with that waiter and all who share its order, oldest first.
func (q *Queue) Lacking() iter.Seq2[*Budget, iter.Seq[*Entry]] {
	return func(yield func(*Budget, iter.Seq[*Entry]) bool) {
		for _, s := range q.short {
			if !yield(s.In, s.Asker.host.arrivals.All()) {
				return
			}
		}
	}
}

// spare gives what may be lent in b without taking anything that somebody needs.
func (q *Queue) spare(b *Budget) int64 {
	return b.passage(func(b *Budget) int64 {
		switch s := &b.host.shortage; {
		case s.waiter != nil || s.lowering || b.host.drain.head != nil:
			return 0
		case s.refused.Size == 0:
			return unbounded
		case b.parent == nil:
			return q.view().unclaimed(b) - s.refused.drainSize() - q.pageEdges() - q.page
		default:
			return q.view().unclaimed(b) - s.refused.drainSize()
		}
	})
}

// Refused remembers a try for a while, as a need.
func (q *Queue) Refused(r Request, supply Supply) {
	q.retries.observe(supply)
	if r.Spare || r.Budget.IsClaim() && r.Size > r.Budget.need() {
		return
	}
	in := cmp.Or(q.view().obstruction(r), q.root)
	if s := &in.host.shortage; r.Size >= s.refused.Size {
		s.refused, s.refusedEnds = r, time.Time{}
		q.track(in)
	}
}

// Served forgets a refused try that this request may have repeated.
func (q *Queue) Served(r Request) {
	for b := r.Budget.member(); b != nil && q.tracked.Len() > 0 && !r.Spare; b = b.parent {
		if s := &b.host.shortage; s.refused.Budget == r.Budget && r.Size >= s.refused.Size {
			s.refused = Request{}
			q.track(b)
		}
	}
}

// Lower stops lending in b, so that what it holds can fall to a lower limit. Claims that hold memory go on, or they could
// never give it back. A negative target ends that.
func (q *Queue) Lower(b *Budget, target int64) {
	b.host.shortage.lowering, b.host.shortage.target = target >= 0, target
	q.track(b)
}

// Excess gives how much must come back in b before a limit holds, and its claims can finish under it.
func (q *Queue) Excess(b *Budget, limit int64) int64 { return b.taken() + q.Required(b) - limit }

// Planned gives b's Ceiling, less what would be above a limit around it that is being lowered.
func (b *Budget) Planned() int64 {
	ceiling := b.Ceiling()
	for outer := b; outer != nil; outer = outer.parent {
		if s := &outer.host.shortage; s.lowering {
			ceiling = min(ceiling, ceiling-(outer.LeastLimit(b, ceiling)-s.target))
		}
	}
	return ceiling
}

func (q *Queue) track(b *Budget) {
	s := &b.host.shortage
	wanted, tracked := s.lowering || s.refused.Size > 0, s.inLine.Line() != nil
	if wanted && !tracked {
		q.tracked.Join(&s.inLine, b)
		q.exceptions++
	} else if tracked && !wanted {
		s.inLine.Leave()
		q.exceptions--
	}
}

// ageRefusals forgets the refused tries that are old, and gives the time at which the next will be.
func (q *Queue) ageRefusals(now time.Time) (deadline time.Time) {
	for b := range q.tracked.All() {
		s := &b.host.shortage
		if s.refused.Size == 0 {
			continue
		}
		if s.refusedEnds.IsZero() {
			s.refusedEnds = now.Add(refusalMemory)
		}
		if now.Before(s.refusedEnds) && !s.refused.Budget.closed {
			deadline = Earliest(deadline, s.refusedEnds)
		} else {
			s.refused = Request{}
			q.track(b)
		}
	}
	return deadline
}

// AppendShortages adds what is missing now. Call it once Next has given nil.
func (q *Queue) AppendShortages(all []Shortage) []Shortage {
	add := func(in, asker *Budget, need int64, ticket uint64) {
		if need > in.returning {
			all = append(all, Shortage{In: in, Asker: asker, Need: need - in.returning, Ticket: ticket})
		}
	}
	for _, s := range q.short {
		// The first waiter of a budget speaks for the rest, but caches within a Min give way only to their own share.
		e := s.waiter
		if !e.Waiting() || e != s.In.host.shortage.waiter && !s.Asker.hasMinInside(s.In) {
			continue
		}
		switch need, obstacle := q.view().shortfall(s.In, e.Request), e.bucket.refusal.obstacle; {
		case obstacle.HoldsATry() || obstacle == AwaitsWork && need == 0:
		case obstacle == AwaitsTime:
			add(s.In, e.Budget, e.Size, e.Ticket)
		case obstacle == AwaitsFree:
			add(s.In, e.Budget, max(need, q.page), e.Ticket) // it lacks pages, which may not show in the bytes
		default:
			add(s.In, e.Budget, need, e.Ticket)
		}
	}
	for b := range q.tracked.All() {
		s := &b.host.shortage
		if s.refused.Size > 0 {
			add(b, s.refused.Budget, q.view().shortfall(b, s.refused), 0)
		}
		if s.lowering && b.parent == nil {
			add(b, b, max(q.Excess(b, s.target), b.limit-q.retries.supply.Free-s.target), 0)
		} else if s.lowering {
			add(b, b, q.Excess(b, s.target), 0)
		}
	}
	return all
}

// MayLack reports whether AppendShortages could add any.
func (q *Queue) MayLack() bool { return len(q.short)+q.tracked.Len() > 0 }
