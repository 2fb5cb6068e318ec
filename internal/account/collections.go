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

// The kinds of collection. Each does all that the one before does.
const (
	None    Collection = iota
	Collect            // the freed pages stay with the runtime, for the heap to use again
	Release            // the freed pages go back to the system, for a device to map
)

const (
	// A waiter forces a collection once no block has come back for quietAfter, and then at growing intervals, up to longestPause.
	quietAfter   = 100 * time.Millisecond
	longestPause = 5 * time.Second
	// The grants that waited for a collection need no second one for this long, counted from the first of those grants.
	passTime = 10 * time.Millisecond
)

// collector is the state of the forced collections, of which one runs at a time.
type collector struct {
	wanted, running Collection
	// toBottom says that a request has stalled. Every count is then old enough to have been allocated, so the estimate of the uncounted
	// heap may fall to the bottom of its range; see heap.go.
	toBottom      bool
	began         time.Time // of the collection that runs
	garbageBefore int64     // the freed counts that the running collection will take away
	freshFrom     time.Time // when the last finished collection began
	ended         time.Time // and when it ended
}

func (c *collector) isBusy() bool { return c.wanted != None || c.running != None }

// clearance is a member's place among those that wait for a collection.
type clearance struct {
	awaits, served, passes Collection // the kinds of the next collection, of the running one, and of the last one
	passedAt               time.Time
}

// MustObserve reports whether a Clear of some size needs a fresh reading of the runtime. A small count does without, since readings are slow.
func (a *Account) MustObserve(size int64, onHeap bool) bool { return !onHeap || size >= a.step() }

// Clear reports whether a member may take size more bytes now, beside the heap's garbage. The member has the credit for them, and has
// mapped bytes so far. onHeap says that the bytes are a count of the Go heap. If the answer is no, the member is woken after a collection.
// cleared is as in Terms.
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
	lastTook := c.ended.Sub(c.freshFrom)
	isResting := now.Sub(c.ended) < 9*lastTook
	if c.isBusy() || isResting || all.without(m).owing > 0 {
		return
	}
	couldHelp := m.short-m.told.Limit <= a.heap.uncounted+max(a.collectorsRoom()-leastRoom, 0)
	var isDue bool
	switch quiet := min(now.Sub(use.Since), now.Sub(a.cameBack)); {
	case use.Try:
		isDue = couldHelp && use.Attempt && now.Sub(c.ended) >= stalledAfter
	case use.Since.IsZero(): // nobody waits yet
	case use.Largest > m.told.Hopeless: // a waiter is refused only on fresh figures
		isDue = true
	default:
		isDue = couldHelp && quiet >= quietAfter && now.Sub(c.ended) >= min(quiet/4, longestPause)
	}
	if isDue {
		c.wanted, c.toBottom, m.askedAt = Collect, a.isStalled(use.Since, now), now
	}
}

// BeginCollection returns the collection that the caller must run now and then report to EndCollection, or None.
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

// EndCollection takes the runtime's figures after a forced collection, and wakes the members that waited for it.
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
