package lease

import "sync/atomic"

// This file keeps a device's PeakAllocated exact while leases are out.
//
// The problem: the actor does not see callers take and free leases, so it would miss a peak that came and went between two
// turns.
//
// The rule: the room below the present peak is handed out as credit. A take subtracts its size from the credit first, and a
// free adds the size back afterwards, so no take can make a new peak. A request that finds too little credit takes a turn,
// which recalls all leases and counts.
//
// For example, with a peak of 10 MiB and 7 MiB allocated, the credit is 3 MiB. Three takes of 1 MiB succeed. A fourth goes
// to the actor, which records the new peak of 11 MiB.

// The credit is split over this many counters, so that cores seldom share one.
const creditCores = 16

// A round lasts from a device's first lease until all are recalled. Credit that comes back after that goes to a round that is over.
type round struct {
	credits [creditCores]struct {
		bytes atomic.Int64
		_     [120]byte
	}
}

func (r *round) give(core uint32, size int64) { r.credits[core].bytes.Add(size) }

// take turns to the credit of other cores only when its own runs out.
func (r *round) take(core uint32, size int64) bool {
	own := &r.credits[core].bytes
	if have := own.Load(); have >= size && own.CompareAndSwap(have, have-size) {
		return true
	}
	gathered := own.Swap(0)
	for i := 0; i < creditCores && gathered < size; i++ {
		other := &r.credits[i].bytes
		for have := other.Load(); have > 0; have = other.Load() {
			if part := min(have, max(have/2, size-gathered)); other.CompareAndSwap(have, have-part) {
				gathered += part
				break
			}
		}
	}
	if gathered < size {
		own.Add(gathered)
		return false
	}
	own.Add(gathered - size)
	return true
}
