package admission

import (
	"cmp"
	"iter"
	"time"

	"github.com/allot/allot/internal/line"
)

// How long a try that was refused counts as a need, so that a cache can give way before it comes again.
const refusalMemory = 250 * time.Millisecond

// Shortages knows who lacks memory, and where, so that caches can be asked for it.
type Shortages struct {
	queue       *Queue
	found       []Shortage         // those of the waiters, without their needs
	tracked     line.Line[*Budget] // the budgets that are lowering their limit, or have refused a try
	refusalEnds time.Time          // when the next refused try is forgotten
}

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
	waiter    *Entry // in Shortages.found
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

// find notes in which budgets the waiters lack room. In each member it looks at the first, the smallest, and the first that
// each share around them has room for.
func (ss *Shortages) find() {
	ss.forget()
	for _, member := range ss.queue.chooser.members {
		order := &member.interior.order
		least := order.tree.Root().all.needy
		if least == nothing {
			continue
		}
		ss.note(order.find(func(s *summary) bool { return s.needy != nothing }))
		ss.note(order.find(func(s *summary) bool { return s.needy <= least }))
		v := ss.queue.view()
		for v.top = member; v.top.parent != nil; v.top = v.top.parent {
			g := gate{v, member, v.unclaimed(member), unbounded, unbounded}
			ss.note(order.find(func(s *summary) bool { return s.needy != nothing && (s.refused != nothing || g.passes(s)) }))
		}
	}
}

func (ss *Shortages) note(waiter *bucket) {
	if waiter == nil {
		return
	}
	e := waiter.first()
	in, asker := ss.queue.view().obstruction(e.Request), e.Budget.member()
	if in == nil && waiter.refusal.stands() {
		in = ss.queue.root
	}
	if in == nil {
		return
	}
	for i := len(ss.found) - 1; i >= 0 && ss.found[i].Asker == asker; i-- {
		if ss.found[i].In == in {
			return
		}
	}
	ss.found = append(ss.found, Shortage{In: in, Asker: asker, waiter: e})
	if in.interior.shortage.waiter == nil {
		in.interior.shortage.waiter = e
	}
}

// hasMinInside reports whether b, or a share around it inside outer, has a Min.
func (b *Budget) hasMinInside(outer *Budget) bool {
	for b != outer && b.min == 0 {
		b = b.parent
	}
	return b != outer
}

func (ss *Shortages) forget() {
	for _, s := range ss.found {
		s.In.interior.shortage.waiter = nil
	}
	ss.found = ss.found[:0]
}

// Lacking yields each budget that a waiter lacks room in, with that waiter and all who share its order, oldest first.
func (ss *Shortages) Lacking() iter.Seq2[*Budget, iter.Seq[*Entry]] {
	return func(yield func(*Budget, iter.Seq[*Entry]) bool) {
		for _, s := range ss.found {
			if !yield(s.In, s.Asker.interior.arrivals.All()) {
				return
			}
		}
	}
}

// spare gives what may be lent in b without taking anything that somebody needs.
func (ss *Shortages) spare(b *Budget) int64 {
	q := ss.queue
	return b.passage(func(b *Budget) int64 {
		switch s := &b.interior.shortage; {
		case s.waiter != nil || s.lowering || b.interior.drain.head != nil:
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
func (ss *Shortages) Refused(r Request, supply Supply) {
	q := ss.queue
	q.retries.observe(supply)
	if r.Spare || r.Budget.IsClaim() && r.Size > r.Budget.need() {
		return
	}
	in := cmp.Or(q.view().obstruction(r), q.root)
	if s := &in.interior.shortage; r.Size >= s.refused.Size {
		s.refused, s.refusedEnds = r, time.Time{}
		ss.track(in)
	}
}

// Served forgets a refused try that this request may have repeated.
func (ss *Shortages) Served(r Request) {
	for b := r.Budget.member(); b != nil && ss.tracked.Len() > 0 && !r.Spare; b = b.parent {
		if s := &b.interior.shortage; s.refused.Budget == r.Budget && r.Size >= s.refused.Size {
			s.refused = Request{}
			ss.track(b)
		}
	}
}

// Lower stops lending in b, so that what it holds can fall to a lower limit. Claims that hold memory go on, or they could
// never give it back. A negative target ends that.
func (ss *Shortages) Lower(b *Budget, target int64) {
	b.interior.shortage.lowering, b.interior.shortage.target = target >= 0, target
	ss.track(b)
}

// Excess gives how much must come back in b before a limit holds, and its claims can finish under it.
func (q *Queue) Excess(b *Budget, limit int64) int64 { return b.taken() + q.Required(b) - limit }

// Planned gives b's Ceiling, less what would be above a limit around it that is being lowered.
func (b *Budget) Planned() int64 {
	ceiling := b.Ceiling()
	for outer := b; outer != nil; outer = outer.parent {
		if s := &outer.interior.shortage; s.lowering {
			ceiling = min(ceiling, ceiling-(outer.LeastLimit(b, ceiling)-s.target))
		}
	}
	return ceiling
}

func (ss *Shortages) track(b *Budget) {
	s := &b.interior.shortage
	wanted, tracked := s.lowering || s.refused.Size > 0, s.inLine.Line() != nil
	if wanted && !tracked {
		ss.tracked.Join(&s.inLine, b)
		ss.queue.exceptions++
	} else if tracked && !wanted {
		s.inLine.Leave()
		ss.queue.exceptions--
	}
}

// ageRefusals forgets the refused tries that are old, and gives the time at which the next will be.
func (ss *Shortages) ageRefusals(now time.Time) (deadline time.Time) {
	for b := range ss.tracked.All() {
		s := &b.interior.shortage
		if s.refused.Size == 0 {
			continue
		}
		if s.refusedEnds.IsZero() {
			s.refusedEnds = now.Add(refusalMemory)
		}
		if now.Before(s.refusedEnds) && s.refused.Budget.Phase == Open {
			deadline = Earliest(deadline, s.refusedEnds)
		} else {
			s.refused = Request{}
			ss.track(b)
		}
	}
	return deadline
}

// Append adds what is missing now. Call it once Next has given nil.
func (ss *Shortages) Append(all []Shortage) []Shortage {
	q := ss.queue
	add := func(in, asker *Budget, need int64, ticket uint64) {
		if need > in.returning {
			all = append(all, Shortage{In: in, Asker: asker, Need: need - in.returning, Ticket: ticket})
		}
	}
	for _, s := range ss.found {
		// The first waiter of a budget speaks for the rest, but caches within a Min give way only to their own share.
		e := s.waiter
		if !e.Waiting() || e != s.In.interior.shortage.waiter && !s.Asker.hasMinInside(s.In) {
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
	for b := range ss.tracked.All() {
		s := &b.interior.shortage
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

// MayLack reports whether Append could add any.
func (ss *Shortages) MayLack() bool { return len(ss.found)+ss.tracked.Len() > 0 }
