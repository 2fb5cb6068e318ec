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

// A summary has the least that is asked for, among the buckets that each kind of search may find.
type summary struct {
	ready     [classes]demand    // the source has not refused it, or has changed since
	drainable [holding + 1]int64 // a drain may be started for it
	any       int64
	needy     int64 // it lacks memory, and is not spare
	refused   int64
	largest   int64 // the one that is not a least: what must be under the ceiling
}

// nothing is the size of a request that is not there. It fits nowhere.
const nothing = math.MaxInt64

var emptySummary = func() summary {
	s := summary{drainable: [...]int64{nothing, nothing, nothing}, any: nothing, needy: nothing, refused: nothing}
	for class := range s.ready {
		s.ready[class] = demand{nothing, nothing}
	}
	return s
}()

func (s *summary) include(other *summary) {
	for class := range s.ready {
		own, theirs := &s.ready[class], &other.ready[class]
		own.size, own.need = min(own.size, theirs.size), min(own.need, theirs.need)
	}
	for class := range s.drainable {
		s.drainable[class] = min(s.drainable[class], other.drainable[class])
	}
	s.any, s.needy, s.refused = min(s.any, other.any), min(s.needy, other.needy), min(s.refused, other.refused)
	s.largest = max(s.largest, other.largest)
}

func (r Request) class() class {
	switch b := r.Budget; {
	case r.Spare && b.IsClaim():
		return spareClaimed
	case r.Spare:
		return spareUnclaimed
	case !b.IsClaim():
		return unclaimed
	case b.used == 0:
		return opening
	}
	return holding
}

// drainSize is what a drain for a request must gather. Once a claim has begun it may take all of its need.
func (r Request) drainSize() int64 {
	if r.class() == opening {
		return max(r.Budget.limit, r.Size)
	}
	return r.Size
}

func (b *bucket) summarizeOwn() summary {
	e, s := b.first(), emptySummary
	s.any, s.largest = e.Size, e.drainSize()
	if claim := e.Budget; claim.IsClaim() && e.Size > claim.need() {
		if e.Size > claim.limit-claim.used+claim.returning {
			s.largest = nothing
		}
		return s // it waits for its own claim's pins
	}
	class := e.class()
	if b.refusal.stands() {
		s.refused = e.Size
	} else {
		s.ready[class] = demandOf(e.Request)
	}
	if e.Spare {
		return s
	}
	s.needy = e.Size
	if !e.Passive && !b.refusal.hopeless {
		s.drainable[class] = e.drainSize()
	}
	return s
}
