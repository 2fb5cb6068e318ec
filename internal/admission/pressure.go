package admission

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/treap"
)

// This file decides which cache is asked to give memory back, and when.
//
// Each budget that lacks memory asks the caches inside it, in turn. A call that has not returned counts as bringing what it was asked
// for, or six slow caches would each give up the whole need. A call that brought nothing is repeated after a pause that grows, so a
// tenant that waits for long costs ever less.

const (
	// A call that has not returned is counted on for this long. Only then is the next cache asked in its place.
	callPatience = 5 * time.Second
	// A pause doubles up to usualPause, and a millisecond more for each cache of the device, so that together they are called at most
	// a thousand times a second. From there it grows slowly.
	firstPause, usualPause, longestPause = 20 * time.Millisecond, 200 * time.Millisecond, 10 * time.Second
	// One chore looks at this many caches.
	mostSeatsAtOnce = 64
	// A chore looks at every running call. While more than mostSeatsAtOnce run, the next look waits this long for each, or else n
	// calls would cost n looks at n.
	lookPausePerCall = time.Microsecond
)

// Subscriber is a cache in a budget. Its holder owns the memory.
type Subscriber struct {
	Budget *Budget
	// Call starts a reclaim, which must lead to Queue.Returned. It does not wait.
	Call func(need int64)
	// MayNotReturn says that a call also counts as having returned once it has brought all that it was asked for, or callPatience is over.
	MayNotReturn bool

	seats   []seat // in its budget, and in each around that
	calling *seat  // whose budget has made the call that is running, or nil
}

// A seat is a subscriber's place among the caches of one budget. It is ready, called or resting.
type seat struct {
	subscriber *Subscriber
	in         *Budget
	inLine     line.Entry[*seat] // while it is ready or called

	// These are of the last call.
	calledAt time.Time
	asked    int64
	freed    int64    // the count of the subscriber's budget, from which on its frees are this call's
	cause    shortage // as it was then

	pause   time.Duration
	resumes treap.Appointment[*seat] // while it is resting
}

// pressure is a budget's lack of memory, and the caches that it can ask.
type pressure struct {
	lack
	caches, ownCaches int // inside it, and in the budget itself

	ready, called    line.Line[*seat]
	resting          treap.Schedule[*seat]
	nextLook         time.Time // see lookPausePerCall
	ticket           uint64    // of the waiter that they were last asked for
	freedOnceBrought int64     // what its count of freed bytes will be once its own caches have brought what they were asked for
	restsLong        bool      // some pause is far above usualPause
	spilledAll       bool      // a claim's caches have all been asked in vain, so its requests past its most fail
}

// Subscribe adds a cache, until Unsubscribe.
func (q *Queue) Subscribe(s *Subscriber) {
	if s.Budget.pressure == nil {
		s.Budget.pressure = new(pressure)
	}
	s.seats = make([]seat, s.Budget.depth+1)
	for b := s.Budget; b != nil; b = b.parent {
		s.seats[b.depth] = seat{subscriber: s, in: b}
		b.pressure.ready.Join(&s.seats[b.depth].inLine, &s.seats[b.depth])
	}
	q.countCache(s.Budget, +1)
}

// Unsubscribe ends a subscription.
func (q *Queue) Unsubscribe(s *Subscriber) {
	for i := range s.seats {
		s.seats[i].getUp()
	}
	s.calling = nil
	q.countCache(s.Budget, -1)
}

func (q *Queue) countCache(in *Budget, change int) {
	in.pressure.ownCaches += change
	for b := in; b != nil; b = b.parent {
		b.pressure.caches += change
	}
	if in.IsClaim() {
		q.claimChanged(in)
	}
	q.markStale(in)
	q.touch(in)
}

// Returned ends a subscriber's call.
func (q *Queue) Returned(s *Subscriber) {
	if s.calling != nil {
		q.addChore(s.calling.in)
		s.calling = nil
	}
}

func (s *seat) getUp() {
	s.inLine.Leave()
	s.in.pressure.resting.Set(&s.resumes, s, time.Time{})
}

func (s *seat) makeReady() {
	s.getUp()
	s.in.pressure.ready.Join(&s.inLine, s)
}

func (q *Queue) rest(s *seat, now time.Time) {
	s.getUp()
	doublesTo := usualPause + time.Duration(q.root.pressure.caches)*time.Millisecond
	s.pause = min(max(firstPause, min(2*s.pause, doublesTo), s.pause+s.pause/32), longestPause)
	p := s.in.pressure
	p.resting.Set(&s.resumes, s, now.Add(s.pause))
	p.restsLong = p.restsLong || s.pause > 2*usualPause
}

// endPauses is for a shortage that is over, or is another's.
func (p *pressure) endPauses() {
	for !p.resting.IsEmpty() {
		s, _ := p.resting.First()
		s.pause = 0
		s.makeReady()
	}
	p.restsLong = false
}

// press starts the calls that are due in a budget. It gives the time by which it must be called again, or the zero time.
func (q *Queue) press(b *Budget, now time.Time) (deadline time.Time) {
	p := b.pressure
	if p.refused.Budget != nil && p.refusedEnds.IsZero() {
		p.refusedEnds = now.Add(refusalMemory)
	}
	if p.caches == 0 {
		return p.refusedEnds
	}
	if p.called.Len() > mostSeatsAtOnce && now.Before(p.nextLook) {
		return Earliest(p.refusedEnds, p.nextLook)
	}
	if p.waiter != nil && p.waiter.Ticket != p.ticket && p.restsLong {
		p.endPauses()
	}
	for s, at := p.resting.First(); s != nil && !now.Before(at); s, at = p.resting.First() {
		s.makeReady()
	}
	if p.ready.Len()+p.called.Len() == 0 && p.isAlert() && !b.IsClaim() {
		return p.deadline() // to measure a shortage takes a while, and nobody would be told
	}
	q.shortages = q.appendShortages(q.shortages[:0], b)
	coming, deadline := q.judgeCalls(p, now)
	if len(q.shortages) == 0 {
		p.endPauses()
	} else {
		p.ticket = q.shortages[0].ticket
		deadline = Earliest(deadline, q.askCaches(p, coming, now))
	}
	p.nextLook = now.Add(time.Duration(p.called.Len()) * lookPausePerCall)
	if b.IsClaim() {
		deadline = Earliest(deadline, q.judgeSpill(b, deadline, now))
	}
	return Earliest(deadline, p.deadline())
}

// deadline gives the time at which a cache's pause ends, or a refused try is forgotten.
func (p *pressure) deadline() time.Time {
	_, resumes := p.resting.First()
	return Earliest(resumes, p.refusedEnds)
}

// judgeCalls deals with the calls that have returned. It gives what the others are counted on to bring, and until when.
func (q *Queue) judgeCalls(p *pressure, now time.Time) (coming int64, deadline time.Time) {
	for s := range p.called.All() {
		owed, patienceEnds := s.asked-max(s.subscriber.Budget.freed-s.freed, 0), s.calledAt.Add(callPatience)
		isOverdue := !now.Before(patienceEnds)
		if s.subscriber.MayNotReturn && s.subscriber.calling == s && (owed <= 0 || isOverdue) {
			s.subscriber.calling = nil
		}
		wasNotEased := func(now shortage) bool { return now.ticket == s.cause.ticket && now.need >= s.cause.need }
		switch {
		case s.subscriber.calling == s && !isOverdue:
			coming, deadline = coming+max(owed, 0), Earliest(deadline, patienceEnds)
		case s.subscriber.calling == s:
		case owed == s.asked && slices.ContainsFunc(q.shortages, wasNotEased):
			q.rest(s, now)
		default:
			s.pause = 0
			s.makeReady()
			// A cache's entries mostly lie together. If others were asked for the rest, no whole page might come free.
			if owed <= 0 && slices.ContainsFunc(q.shortages, func(now shortage) bool { return now.ticket == s.cause.ticket }) {
				s.getUp()
				p.ready.JoinFirst(&s.inLine, s)
			}
		}
	}
	return coming, deadline
}

// askCaches calls the caches that are ready, until all that is missing is coming. It gives now if there are more to look at.
func (q *Queue) askCaches(p *pressure, coming int64, now time.Time) (deadline time.Time) {
	for looks := 0; p.ready.Len() > 0; looks++ {
		s, cache := p.ready.Oldest().Value, p.ready.Oldest().Value.subscriber
		var uncovered bool
		s.asked = 0
		for _, missing := range q.shortages {
			rest := shortage{missing.asker, missing.need - coming, missing.ticket}
			uncovered = uncovered || rest.need > 0
			if missing.asker != cache.Budget && rest.need > 0 && cache.Budget.parent == nil && q.grain > 1 { // only whole pages or chunks pass to another budget
				rest.need = (rest.need + q.grain - 1) / q.grain * q.grain
			}
			if need := rest.needFrom(cache.Budget); need > s.asked {
				s.asked, s.cause = need, missing
			}
		}
		switch {
		case !uncovered:
			return deadline
		case looks == mostSeatsAtOnce:
			return now
		case s.asked == 0 || cache.calling != nil:
			q.rest(s, now)
			continue
		}
		s.getUp()
		s.calledAt, s.freed, cache.calling = now, cache.Budget.freed, s
		if own := cache.Budget.pressure; p.called.Len() > 0 { // what a budget frees counts for its earlier calls first
			s.freed = max(s.freed, own.freedOnceBrought)
		}
		cache.Budget.pressure.freedOnceBrought = s.freed + s.asked
		p.called.Join(&s.inLine, s)
		coming, deadline = coming+s.asked, now.Add(callPatience)
		cache.Call(s.asked)
	}
	return deadline
}

// judgeSpill gives up on a claim's caches once all have been asked in vain. callsEnd is zero if no call is counted on.
func (q *Queue) judgeSpill(b *Budget, callsEnd, now time.Time) (deadline time.Time) {
	p, e := b.pressure, b.firstPastMost()
	spilledAll := e != nil && e.Size > b.remaining()+b.returning && p.ready.Len() == 0 && callsEnd.IsZero()
	if spilledAll == p.spilledAll {
		return time.Time{}
	}
	p.spilledAll = spilledAll
	q.claimChanged(b)
	return now
}

// HasCaches reports whether there is any subscriber.
func (q *Queue) HasCaches() bool { return q.root.pressure.caches > 0 }
