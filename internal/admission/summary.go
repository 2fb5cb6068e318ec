package admission

import "math"

// A class says which tests a request that is ready must pass.
type class uint8

const (
	unclaimed      class = iota // it is outside any claim
	opening                     // its claim holds nothing yet
	holding                     // its claim holds memory, so it passes any drain
	spareUnclaimed              // it takes only what nobody needs
	spareClaimed
	classes
)

func (c class) isInClaim() bool { return c != unclaimed && c != spareUnclaimed }

// A summary has the least that is asked for, among some waiters, for each kind of search. If the summary does not pass a test, none
// of those waiters does, so a search skips them all.
type summary struct {
	// These are of the waiters that the source has not refused, or has changed since. Outside claims the footprint is an Extent, since
	// the gap changes too often to be worked into each bucket.
	present uint8 // a bit for each class that has any
	ready   [classes]demand

	drainable [holding + 1]int64 // a drain may be started for it
	smallest  int64
	needy     int64  // it lacks memory, and is not spare
	largest   Amount // the one that is not a least: what must be under the ceiling
	refused   bool   // the source has refused one
	begun     bool   // one is of a claim that holds memory, and lacks room
	touched   bool   // a share has changed since the chooser last saw it
}

// nothing is the size of a request that is not there. It fits nowhere.
const nothing = math.MaxInt64

var emptySummary = summary{drainable: [...]int64{nothing, nothing, nothing}, smallest: nothing, needy: nothing}

func (s *summary) has(c class) bool { return s.present>>c&1 != 0 }

func isNeedy(s *summary) bool { return s.needy != nothing }
func isBegun(s *summary) bool { return s.begun }

func (s *summary) addReady(c class, d *demand) {
	if own := &s.ready[c]; s.has(c) {
		own.size, own.need = own.size.atMost(d.size), own.need.atMost(d.need)
		own.frugal, own.shown = min(own.frugal, d.frugal), min(own.shown, d.shown)
	} else {
		*own = *d
		s.present |= 1 << c
	}
}

// cover makes s the summary of a node and its two subtrees, and reports a change.
func (s *summary) cover(own, left, right *summary) (changed bool) {
	all := *own
	all.include(left)
	all.include(right)
	changed = all != *s
	*s = all
	return changed
}

func (s *summary) include(other *summary) {
	if other == &emptySummary {
		return
	}
	for c := class(0); other.present>>c != 0; c++ {
		if other.has(c) {
			s.addReady(c, &other.ready[c])
		}
	}
	for c := range s.drainable {
		s.drainable[c] = min(s.drainable[c], other.drainable[c])
	}
	s.smallest, s.needy, s.largest = min(s.smallest, other.smallest), min(s.needy, other.needy), s.largest.atLeast(other.largest)
	s.refused, s.begun, s.touched = s.refused || other.refused, s.begun || other.begun, s.touched || other.touched
}

func (r Request) class() class {
	switch b := r.Budget; {
	case r.Spare && b.IsClaim():
		return spareClaimed
	case r.Spare:
		return spareUnclaimed
	case !b.IsClaim():
		return unclaimed
	case !b.claim.holds:
		return opening
	}
	return holding
}

// drainSize is what a drain for a request must gather. Once a claim has begun it may take all of its need.
func (r Request) drainSize() int64 {
	if r.class() == opening {
		return max(r.Budget.limit.Bytes, r.Size)
	}
	return r.Size + r.Beside
}

// laneSize is the size by which a request passes a drain for another, or does not.
func (r Request) laneSize() int64 { return max(r.drainSize(), r.Shown) }

// beginsAClaim reports whether a grant would make a claim begin: the request's own, or the one that comes with a cache's entries.
func (r Request) beginsAClaim() bool { return r.class() == opening || r.Beside > 0 }

// isPastMost reports that a request waits for its own claim: for blocks that are freed and still pinned, or for a spill.
func (r Request) isPastMost() bool { return r.Budget.IsClaim() && r.Size > r.Budget.remaining() }

func (b *bucket) summarizeOwn() summary {
	e, s := b.first(), emptySummary
	s.smallest, s.largest = e.Size, e.largest()
	if e.isPastMost() {
		return s
	}
	class := e.class()
	switch {
	case b.setback.stands():
		s.refused = true
	case e.Budget.IsClaim():
		s.addReady(class, new(b.queue.demandOf(e.Request)))
	default:
		s.addReady(class, &demand{size: Amount{e.Size, e.Extent}, need: b.queue.demandOf(e.Request).need, shown: e.Shown})
	}
	if e.Spare {
		return s
	}
	s.needy = e.Size
	s.begun = class == holding && !e.Passive && (!s.refused || b.setback.obstacle.isLackOfRoom())
	if !e.Passive && !b.setback.hopeless {
		s.drainable[class] = e.drainSize()
	}
	return s
}
