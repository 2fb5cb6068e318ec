package account

import "time"

// This file says what one member may have.

const (
	// A request for which nothing has come back for this long takes the collector's room.
	stalledAfter = time.Second
	// A try waits this long for the other members, or for a collection that may show more room.
	patience = 500 * time.Millisecond
)

// Use is what a member has, and what it would like.
type Use struct {
	Limit int64 // its own
	// Firm is what it cannot give back by itself: what it has lent, and what it must keep free for its claims and its shares' Min.
	Firm int64
	// Spare is the part of Firm that its caches can be asked for.
	Spare int64
	// Mapped and Counted are what it has now, cache included. Counted is on the Go heap, and Freed sums all that has left Counted.
	Mapped, Counted, Freed int64
	Returned               uint64 // counts the blocks that have come back
	Shedding               bool   // it is still giving back what is above its Keep
	Demand
}

func (u *Use) held() int64 { return u.Mapped + u.Counted }

// Demand is the request that a member has in hand. The zero Demand is none.
type Demand struct {
	Want int64 // the credit that would let it be served
	// Attempt says that it is about to be attempted, and so can use part of that. Lacks says that it waits, or was refused.
	Attempt, Lacks bool
	Begun          bool      // it is of a claim that has begun, or its Terms were Waived
	Since          time.Time // zero for a try, and for a newcomer
	Try            bool
	Largest        int64 // of all its waiters, or of their claims
	Jobs           *Jobs // only after Terms that WantJobs
}

// Terms is what a member may have, in bytes.
type Terms struct {
	Credit  int64 // it may have this much without asking
	Limit   int64 // and could have this much if it asked now
	Keep    int64 // it caches no memory above this
	Spare   int64 // and lends nothing above this to IfSpare
	Cleared int64 // it may map this much before it calls Clear
	Shed    int64 // its caches should give up this much
	Step    int64 // it settles once it has unmapped this much
	// A request above Ceiling could never be served. Total and Capacity are the Machine's.
	Ceiling, Total, Capacity int64

	Overdrawn bool // the process has more than it may, so only claims that have begun go on
	Tight     bool // it must settle after every turn
	Pending   bool // more room may be on its way, so a try should wait
	Waived    bool // Limit includes the collector's room

	// A waiter that came by FreshFrom, and needs more than Hopeless, would not fit if every buffer came back.
	Hopeless  int64
	FreshFrom time.Time

	WantJobs bool
	Stuck    uint64 // a job whose request must fail, or 0
}

// NoTerms bound nothing.
var NoTerms = Terms{Credit: Unlimited, Limit: Unlimited, Keep: Unlimited, Spare: Unlimited, Cleared: Unlimited, Step: Unlimited, Ceiling: Unlimited, Hopeless: Unlimited}

// Settle takes a member's use, and gives its terms.
func (a *Account) Settle(m *Member, use Use, now time.Time) Terms {
	before, owed := m.told, m.owes
	a.note(m, use, now)
	if a.IsOff() {
		m.short, m.owes, m.told = 0, false, Terms{Limit: Unlimited}
		return NoTerms
	}
	m.told = a.terms(m, now)
	a.noteShortage(m, now)
	all := a.sums()
	if m.isShort() {
		a.considerCollecting(m, all, now)
		m.told.Pending = (all.without(m).owing > 0 || a.collector.isBusy()) && now.Sub(m.askedAt) < patience
	}
	a.drain.follow(a, m, now)
	a.judgeJobs(m, now)

	hasGiven := m.told.Credit < before.Credit || owed && !m.owes
	for _, other := range a.members {
		mustGive := other.told.Credit > max(a.keep(other, all), other.use.Firm) && m.told.Credit > before.Credit
		if other != m && (mustGive || hasGiven && (other.short > 0 || other.told.Overdrawn)) {
			other.wake()
		}
	}
	return m.told
}

// Exempt is Settle for a request that must not wait. What the member has is counted, and what it wants is granted whatever that passes.
// The terms are Tight, so they do not outlast the request.
func (a *Account) Exempt(m *Member, use Use, now time.Time) Terms {
	want := use.Want
	use.Demand = Demand{}
	t := a.Settle(m, use, now)
	t.Credit, t.Limit, t.Shed, t.Overdrawn, t.Tight = max(t.Credit, want), Unlimited, 0, false, !a.IsOff()
	return t
}

func (a *Account) note(m *Member, use Use, now time.Time) {
	if use.Returned != m.use.Returned {
		a.cameBack = now
	}
	if use.Firm < m.use.Firm {
		a.drain.noteFall(m, now)
	}
	a.heap.noteFreed(use.Freed - m.use.Freed)
	m.use, m.woken, m.lowest = use, false, min(m.lowest, use.Firm)
	if m.owes {
		mayHave := max(a.keep(m, a.sums()), use.Firm)
		m.owes = use.held() > mayHave && (use.Shedding || m.told.Keep > mayHave) // it has yet to hear of that, or to get there
	}
	m.cleared = min(max(m.cleared, use.Mapped), use.Mapped+a.step())
}

// keep gives the most that a member may have, if some of that is spare.
func (a *Account) keep(m *Member, all sums) int64 {
	return min(a.mostWithSpare()-all.without(m).sought, m.use.held()+a.headroom(all))
}

// headroom is what spare memory may still take before the machine runs short, for C code and for other processes.
func (a *Account) headroom(all sums) int64 {
	return min(a.machine.Free, Unlimited) - a.machine.Total/20 - (all.mapped - a.mappedAtReading)
}

func (a *Account) isStalled(since, now time.Time) bool {
	return !since.IsZero() && min(now.Sub(since), now.Sub(a.cameBack)) >= stalledAfter
}

func (a *Account) terms(m *Member, now time.Time) Terms {
	use, all := &m.use, a.sums()
	others := all.without(m)
	t := Terms{
		Cleared: m.cleared, Step: a.step(), Ceiling: a.ceiling(), Total: a.machine.Total, Capacity: a.machine.Capacity,
		Hopeless: a.beside(a.heap.leastBase(all.counted)), FreshFrom: a.collector.freshFrom,
	}
	t.Waived = use.Want > a.most()-others.credit-a.wish() && use.Want > 0 && (use.Begun || use.Want-use.Firm+a.wish() > a.most() || a.isStalled(use.Since, now))
	t.Limit = a.most() - others.credit
	if !t.Waived {
		t.Limit -= a.wish()
	}
	t.Limit = a.drain.bound(a, m, t.Limit)
	t.Keep = a.keep(m, all)
	t.Spare = min(a.mostWithSpare()-others.needed, use.held()+a.headroom(all))
	t.Overdrawn = use.Firm > max(a.most()-others.firm, 0)

	forOthers := a.most() - others.needed
	if others.needed > others.firm {
		forOthers -= a.wish()
	}
	t.Shed = max(min(use.Spare, use.Firm-t.Spare), min(use.Firm-forOthers, use.Firm), 0)
	t.Tight = t.Limit < use.Firm && use.Firm > 0 || t.Shed > 0 || others.short > 0

	t.Credit = max(use.Firm, use.held(), min(m.told.Credit, t.Keep))
	if use.Attempt || use.Want <= t.Limit { // a waiter that cannot be served yet keeps no credit from the others
		// Credit doubles while there is plenty, so that a device that grows seldom has to ask.
		ample := min(use.Want+min(max(use.Want, t.Step), (t.Keep-use.Want)/8), use.Limit)
		if use.Want > t.Credit {
			t.Credit = max(t.Credit, min(max(use.Want, ample), t.Limit))
		}
	}
	return t
}

func (m *Member) isShort() bool { return m.use.Want > max(m.told.Limit, m.use.Firm) }

// noteShortage asks the other members for what they can spare, if one has begun to want more than there is.
func (a *Account) noteShortage(m *Member, now time.Time) {
	was := m.short
	if !m.use.Attempt { // an attempt says nothing of those that wait
		m.short = 0
	}
	if m.isShort() {
		m.short = max(m.short, m.use.Want)
	}
	if m.short <= was {
		return
	}
	m.askedAt = now
	for _, other := range a.members {
		if other != m && other.told.Credit > 0 {
			other.owes = true
			other.wake()
		}
	}
}
