package lease

import "sync/atomic"

// A device's PeakAllocated must be exact, though the actor does not see what leases hold. So the room below the present peak is
// handed out as credit. Take subtracts its size first, and Free adds it back afterwards, so no Take can make a new peak. A request
// that gets no credit takes a turn, which recalls everything and counts.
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
