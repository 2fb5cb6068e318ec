package account

// This file estimates the part of the Go heap that nobody has counted.
//
// A count may not have been allocated yet. So a collection that finds 100 live, while 60 are counted, shows only that the uncounted heap is
// between 40 and 100. The last estimate stands while it is in that range.

// The collector gets at least this much room above the live heap.
const leastRoom = 4 << 20

// Heap is what the runtime shows, in bytes.
type Heap struct {
	Cycle    uint64 // counts the collections that have ended
	Live     int64  // as the last collection found it
	Objects  int64  // the objects that are live now, and the garbage
	Overhead int64  // stacks, and the runtime's own tables
	Retained int64  // all that the runtime has not given back to the system
}

type heap struct {
	Heap
	uncounted int64 // the estimate
	// A freed count is garbage until a collection that began after the free has ended. garbage sums those counts. lately is the part
	// of it that was freed since the last collection was seen, and that the next one may so still find live.
	lately, garbage int64
}

func (h *heap) base() int64 { return h.Overhead + h.uncounted }

// leastBase is the base if every count has been allocated.
func (h *heap) leastBase(counted int64) int64 {
	return h.Overhead + min(max(h.Live-counted, 0), h.uncounted)
}

func (h *heap) noteFreed(bytes int64) {
	h.lately += bytes
	h.garbage += bytes
}

// Observe follows a reading of the runtime.
func (a *Account) Observe(reading Heap) {
	h := &a.heap
	if reading.Cycle == h.Cycle && h.Overhead > 0 {
		h.Objects, h.Retained = reading.Objects, reading.Retained
		return
	}
	h.Heap = reading
	h.uncounted = min(max(h.uncounted, h.Live-a.sums().counted-h.lately), h.Live)
	if a.collector.running == None { // otherwise EndCollection knows better
		h.garbage, h.lately = h.lately, 0
	}
	a.review()
}

// MemoryLimit returns the runtime's part of the ceiling, but never so little that the collector would run without pause.
func (a *Account) MemoryLimit() int64 {
	h := &a.heap
	return max(a.ceiling()-a.sums().cleared, h.Overhead+h.Live+max(h.Live/16, leastRoom))
}
