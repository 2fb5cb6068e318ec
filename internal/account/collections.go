package account

import "time"

// This file decides when a collection is forced. There are two reasons.
//
// Garbage takes memory too, so a grant that would pass the ceiling beside it waits for a collection. To poll would not do: a burst
// takes hundreds of MiB between two polls.
//
// And the live heap is known only from the last collection. When every request waits, nothing allocates and none comes. Collections for
// that reason have pauses that keep them under a tenth of the time.

// Collection is a kind of forced collection.
type Collection uint8

// The kinds. Each does all that the one before does.
const (
	None    Collection = iota
	Collect            // the heap will use the freed pages again
	Release            // they must go back to the system
)

const (
	quietAfter   = 100 * time.Millisecond
	longestPause = 5 * time.Second
	// The grants that waited for a collection have this long, from the first of them, in which they need no other.
	passTime = 10 * time.Millisecond
)

type collector struct {
	wanted, running Collection
	toBottom        bool // a request has stalled, so counts are old enough to have been allocated
	began           time.Time
	garbageBefore   int64
	freshFrom       time.Time // when the last one that has ended began
	ended           time.Time
}

func (c *collector) isBusy() bool { return c.wanted != None || c.running != None }

// clearance is a member's place among those that wait for a collection.
type clearance struct {
	awaits, served, passes Collection // the next one, the one that runs, and the one that has ended
	passedAt               time.Time
}

// MustObserve reports whether Observe must come before a Clear.
func (a *Account) MustObserve(size int64, onHeap bool) bool { return !onHeap || size >= a.step() }

// Clear reports whether a member that has mapped so much may now take more memory, for which it has the credit. Otherwise it is woken
// after a collection.
func (a *Account) Clear(m *Member, mapped, size int64, onHeap bool, now time.Time) (cleared int64, ok bool) {
	if a.IsOff() {
		return Unlimited, true
	}
	m.use.Mapped = mapped
	all, h := a.sums(), &a.heap
	beside := all.without(m).cleared + m.use.Mapped + size
	kind, room := Release, a.ceiling()-beside-h.Retained
	if onHeap {
		kind, room = Collect, Unlimited
		if h.garbage > 0 {
			room = a.most() - beside - all.counted - h.garbage
		}
		if a.MustObserve(size, onHeap) {
			room = min(room, a.ceiling()-beside-h.Overhead-h.Objects)
		}
	}
	if mayPass := m.mayPass(kind, now); room < 0 && !mayPass {
		if a.collector.running == None {
			a.collector.wanted = max(a.collector.wanted, kind)
		}
		m.awaits = max(m.awaits, kind)
		return m.cleared, false
	}
	if onHeap {
		m.use.Counted += size
	} else {
		m.use.Mapped += size
		m.cleared = m.use.Mapped + min(max(room, 0), a.step())
	}
	return m.cleared, true
}

// mayPass reports whether a collection has just done what it could for the member.
func (c *clearance) mayPass(kind Collection, now time.Time) bool {
	if c.passedAt.IsZero() {
		c.passedAt = now
	}
	return c.passes >= kind && now.Sub(c.passedAt) < passTime
}

// considerCollecting forces a collection for a member that is short, if a smaller heap could help it.
func (a *Account) considerCollecting(m *Member, all sums, now time.Time) {
	c, use := &a.collector, &m.use
	if c.isBusy() || all.without(m).owing > 0 || now.Sub(c.ended) < 9*c.ended.Sub(c.freshFrom) {
		return
	}
	couldHelp := m.short-m.told.Limit <= a.heap.uncounted+max(a.wish()-leastRoom, 0)
	var isDue bool
	switch quiet := min(now.Sub(use.Since), now.Sub(a.cameBack)); {
	case use.Try:
		isDue = couldHelp && use.Attempt && now.Sub(c.ended) >= stalledAfter
	case use.Since.IsZero():
	case use.Largest > m.told.Hopeless:
		isDue = true
	default:
		isDue = couldHelp && quiet >= quietAfter && now.Sub(c.ended) >= min(quiet/4, longestPause)
	}
	if isDue {
		c.wanted, c.toBottom, m.askedAt = Collect, a.isStalled(use.Since, now), now
	}
}

// BeginCollection gives the collection that is to run now, or None. Any other must lead to EndCollection.
func (a *Account) BeginCollection(now time.Time) Collection {
	c := &a.collector
	if c.wanted == None || c.running != None {
		return None
	}
	c.running, c.wanted, c.began = c.wanted, None, now
	c.garbageBefore, a.heap.lately = a.heap.garbage, 0
	for _, m := range a.members {
		m.served = m.awaits
	}
	return c.running
}

// EndCollection has the runtime's figures after it.
func (a *Account) EndCollection(reading Heap, now time.Time) {
	c, h := &a.collector, &a.heap
	a.Observe(reading)
	if c.toBottom {
		h.uncounted = max(h.Live-a.sums().counted, 0)
	}
	h.garbage -= c.garbageBefore
	*c = collector{freshFrom: c.began, ended: now}
	for _, m := range a.members {
		if m.awaits != None || m.short > 0 {
			m.clearance = clearance{passes: m.served}
			m.wake()
		}
	}
}
