package account

import "time"

// This file says what one member may have.

const (
	// A request for which nothing has come back for this long takes the collector's room.
	stalledAfter = time.Second
	// A try waits this long for the other members, or for a collection that may show more room.
	patience = 500 * time.Millisecond
)

// Use is what a member has, and what it would like, in bytes.
type Use struct {
	Limit int64 // the device's own limit
	// Firm is what the device cannot give back by itself: what it has lent, and what it must keep free for its claims and its shares' Min.
	Firm int64
	// SetAside is the part of Firm that is its shares' Min.
	SetAside int64
	// Spare is the part of Firm that the device can ask its OnPressure functions for.
	Spare int64
	// Mapped and Counted are what the device has now, cached pages included. Counted is on the Go heap. Freed sums all that has ever
	// left Counted.
	Mapped, Counted, Freed int64
	Returned               uint64 // counts the blocks that have come back
	Shedding               bool   // the device is still giving back what is above Terms.Keep
	Index                  int64  // the Go heap that the device's caches take for their entries
	Demand
}

func (u *Use) held() int64 { return u.Mapped + u.Counted }

// Demand is the request that a member has in hand. The zero Demand is none.
type Demand struct {
	Want    int64     // the credit that would let the request be served
	Attempt bool      // the request is about to be attempted, and may get by with part of Want
	Lacks   bool      // the request waits, or was refused
	Begun   bool      // the request is of a claim that has begun, or the member's Terms were Waived
	Since   time.Time // when the request began to wait; zero for a try, and for a new request
	Try     bool      // the request may not wait for room
	Largest int64     // the largest of the member's waiters, or of their claims
	Jobs    *Jobs     // set only after Terms that WantJobs
}

// Terms is what a member may have, in bytes.
type Terms struct {
	Credit  int64 // what the member may have without asking
	Limit   int64 // what the member could have if it asked now
	Keep    int64 // above this, the member keeps no cached pages or idle entries
	Spare   int64 // above this, the member lends nothing to IfSpare
	Cleared int64 // what the member may map before it calls Clear
	Shed    int64 // what the member should ask its OnPressure functions for
	Index   int64 // the most that Use.Index may be
	Step    int64 // the member settles once it has unmapped this much
	// A request above Ceiling could never be served. Total and Capacity are the Machine's.
	Ceiling, Total, Capacity int64

	Overdrawn bool // the process has more than it may, so only claims that have begun go on
	Tight     bool // the member must settle after every turn
	Pending   bool // more room may be on its way, so a try should wait
	Waived    bool // Limit includes the collector's room

	// A waiter that came by FreshFrom, and needs more than Hopeless, would not fit if every buffer came back.
	Hopeless  int64
	FreshFrom time.Time

	WantJobs bool   // the next Use must list the member's Jobs
	Stuck    uint64 // a job whose request must fail, or 0
}

// NoTerms bound nothing.
var NoTerms = Terms{Credit: Unlimited, Limit: Unlimited, Keep: Unlimited, Spare: Unlimited, Cleared: Unlimited, Index: Unlimited, Step: Unlimited, Ceiling: Unlimited, Hopeless: Unlimited}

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
		m.owes = use.held() > mayHave && (use.Shedding || m.told.Keep > mayHave) // the member has yet to hear of mayHave, or to get down to it
	}
	m.cleared = min(max(m.cleared, use.Mapped), use.Mapped+a.step())
}

// keep returns the most that a member may have, cached pages and idle entries included.
func (a *Account) keep(m *Member, all sums) int64 {
	return min(a.mostWithSpare()-all.without(m).sought, m.use.held()+a.headroom(all))
}

// spare returns the most that a member may have, IfSpare buffers included.
func (a *Account) spare(m *Member, all sums) int64 {
	return min(a.mostWithSpare()-all.without(m).needed, m.use.held()+a.headroom(all))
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
		Hopeless: a.beside(a.heap.leastBase(all.counted)) - others.setAside, FreshFrom: a.collector.freshFrom,
	}
	t.Limit = a.most() - others.credit
	needsCollectorsRoom := use.Want > 0 && use.Want > t.Limit-a.collectorsRoom()
	couldNeverLeaveIt := use.Want-use.Firm+a.collectorsRoom() > a.most()
	t.Waived = needsCollectorsRoom && (use.Begun || couldNeverLeaveIt || a.isStalled(use.Since, now))
	if !t.Waived {
		t.Limit -= a.collectorsRoom()
	}
	t.Limit = a.drain.bound(a, m, t.Limit)
	t.Keep = a.keep(m, all)
	t.Spare, t.Index = a.spare(m, all), a.indexMost(m, all)
	t.Overdrawn = use.Firm > max(a.most()-others.firm, 0)

	forOthers := a.most() - others.needed
	if others.needed > others.firm {
		forOthers -= a.collectorsRoom()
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

// noteShortage wakes the other members to give back what they can, if m has begun to want more than there is.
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
