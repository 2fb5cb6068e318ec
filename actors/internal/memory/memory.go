// Package memory is a device's allocator under its limit, with the calls of the driver that fill and empty its cache. It
// knows nothing of handles or waiters, and is used only in the turns of the device's actor.
package memory

import (
	"errors"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/checks"
	"github.com/allot/allot/internal/fault"
)

// Memory places the blocks of one device.
type Memory struct {
	driver driver
	build  Build // nil for the default placement
	unit   int

	allocator allocator         // guarded if there is one, or else counted; nil once the device is closing
	counted   resizer           // places blocks under the limit: the placement, or a user's allocator
	placement *placement        // nil for a user's allocator
	guarded   *guardedAllocator // nil while checks are off
	direct    *core.Paged       // the placement's own, for the hot calls; nil with checks, caches or chunks

	busy     *Busy            // nil until it is asked for
	unplaced map[uint32]int64 // by tenant: the bytes that it has of a user's allocator, and its counts
	entries  *Entries         // nil until it is asked for
	flushes  []*flush
	idle     idleness

	// With no room to pad a chunk, core.Growing takes one of the exact size in case that is aligned. This is the least
	// alignment for which it was not, or 0. To ask again would take and free a chunk at every retry.
	missedAlignment int
}

// New takes over a device. capacity replaces that of its Info, since a container may grow. Call Close even if New fails.
func New(device devices.Device, capacity, limit int64, build Build) (*Memory, error) {
	m := &Memory{driver: newDriver(device), build: build, unit: 1, unplaced: map[uint32]int64{}}
	m.driver.info.Capacity = capacity
	if build == nil {
		m.unit = m.driver.info.Alignment
	}
	return m, m.driver.setLimit(limit)
}

// Open makes the allocator. post queues a turn, and book is nil while checks are off.
func (m *Memory) Open(post func(func()), book *checks.Book) (err error) {
	d := &m.driver
	d.post, d.turnBytes = post, cardBytesInATurn
	if d.isHost() || d.info.Place.Kind == "disk" {
		d.turnBytes = hostBytesInATurn
	}
	if d.info.FreeWaits && m.build == nil {
		d.fetchFrom = slowChunk
	}
	d.onEnd = func() {
		m.continueFlushes()
		m.idle.continueSweep()
	}
	if m.build == nil {
		m.placement, err = newPlacement(d)
		m.counted = m.placement
	} else {
		m.counted, err = m.build.over(d)
	}
	if err != nil {
		return err
	}
	m.allocator = m.counted
	if book == nil {
		m.direct = m.driver.paged
		return nil
	}
	m.guarded, err = newGuardedAllocator(m.counted, &m.driver, book, m.build != nil)
	m.allocator = m.guarded
	return err
}

// Unit is what sizes are rounded up to, which keeps every address aligned to it.
func (m *Memory) Unit() int { return m.unit }

// Limit is the most that may be reserved.
func (m *Memory) Limit() int64 { return m.driver.limit }

// TooLarge is the error for a size above the limit.
func (m *Memory) TooLarge(size int) error { return m.driver.tooLarge(size) }

// Alloc is a quick Place, for a block of the device's own that has no other terms.
func (m *Memory) Alloc(size, alignment int) (core.Block, error) {
	if m.direct == nil {
		return m.alloc(size, 0, alignment)
	}
	m.driver.refused = false
	block, err := m.direct.AllocAligned(m.round(size), alignment)
	return block, m.driver.blame(err)
}

// alloc asks the allocator, under the terms that are set.
func (m *Memory) alloc(size, most, alignment int) (core.Block, error) {
	d := &m.driver
	size = m.round(size)
	d.refused, d.leastChunk = false, 0
	if m.missedAlignment > 0 && alignment >= m.missedAlignment {
		d.leastChunk = size + alignment - 1
	}
	chunks := d.chunks
	block, err := m.allocator.Alloc(size, most, alignment)
	if err != nil && d.chunks != chunks && alignment > 1 && m.placement != nil && errors.Is(err, core.ErrOutOfMemory) {
		m.missedAlignment = alignment
	}
	return block, d.blame(err)
}

// IsPaged reports that holes cost no memory.
func (m *Memory) IsPaged() bool { return m.driver.paged != nil }

func (m *Memory) isChunked() bool { return m.placement != nil && m.driver.paged == nil }

// round gives the bytes that a block of some size takes.
func (m *Memory) round(size int) int { return (size + m.unit - 1) & -m.unit }

// InUse gives the bytes that live blocks and counts keep from other use. It leaves out idle entries, and the blocks of a
// user's allocator.
func (m *Memory) InUse() int64 { return m.placed() + m.driver.counted() - m.entries.Idle() }

// placed gives the bytes of the placement's pages or chunks that hold a live block.
func (m *Memory) placed() int64 {
	if m.placement == nil {
		return 0
	}
	return m.placement.controls.InUse()
}

// Free takes back one of the device's own blocks, which stays cached.
func (m *Memory) Free(block core.Block) error {
	if m.direct == nil {
		return m.free(block)
	}
	return m.noteFree(block, m.direct.Free(block))
}

// free is Free under the terms that are set.
func (m *Memory) free(block core.Block) error {
	counted := m.countedAs(block)
	return m.noteFree(counted, m.allocator.Free(block))
}

func (m *Memory) noteFree(counted core.Block, err error) error {
	if err != nil {
		return fault.Classify(m.driver.info.Place, err)
	}
	m.idle.noteFreed(counted)
	return nil
}

// countedAs gives the addresses at which a block is under the limit.
func (m *Memory) countedAs(block core.Block) core.Block {
	if m.guarded != nil {
		return m.guarded.countedAs[block.Addr]
	}
	return block
}

// PendingFrees counts the driver's frees that run outside the turns, or wait to.
func (m *Memory) PendingFrees() int { return m.driver.pendingFrees() }

// Completed counts the tasks in the background that have ended. Each may have brought memory.
func (m *Memory) Completed() uint64 { return m.driver.completed }

// IsPaused reports that no more pages go back until a later turn; see ErrLater.
func (m *Memory) IsPaused() bool { return m.driver.paused }

// IsFetching reports that the driver is getting a chunk.
func (m *Memory) IsFetching() bool { return m.driver.isFetching() }

// HasFetched reports whether ReturnFetched may have work.
func (m *Memory) HasFetched() bool { return len(m.driver.fetches) > 0 }

// ReturnFetched gives back the chunks that came for requests that have given up.
func (m *Memory) ReturnFetched() {
	if m.allocator != nil {
		m.driver.returnLeftovers(false)
	}
}

// Stats gives the figures about what is reserved.
func (m *Memory) Stats() core.Stats {
	d := &m.driver
	return core.Stats{Reserved: d.reserved + d.counted(), PeakReserved: d.peak, Limit: d.limit, DriverCalls: d.calls}
}

// ResetPeak makes the peak what is reserved now.
func (m *Memory) ResetPeak() { m.driver.peak = m.Stats().Reserved }

// Drain lets go of the allocator, once nothing is live. It reports whether the background frees have ended, so that Close
// may follow.
func (m *Memory) Drain() (done bool, err error) {
	m.driver.turnBytes, m.driver.paused = 0, false                      // nobody is left to be held up
	if m.allocator != nil && (m.placement == nil || m.guarded != nil) { // a plain placement's cache goes back with the rest
		err = fault.Shield(m.driver.info.Place, m.allocator.Flush)
	}
	m.allocator, m.direct = nil, nil
	d := &m.driver
	err, d.freeErr = errors.Join(err, d.freeErr), nil
	return d.pendingFrees() == 0 && !d.isFetching() && (m.guarded == nil || m.guarded.uncounted.pendingFrees() == 0), err
}

// Close gives everything back and closes the device. It may wait, and may run outside a turn; then call Closed in one.
func (m *Memory) Close() error {
	err := m.driver.giveBackAll()
	if m.guarded != nil {
		err = errors.Join(err, m.guarded.uncounted.giveBackAll())
	}
	return errors.Join(err, fault.Shield(m.driver.info.Place, m.driver.device.Close))
}

// Closed accounts for Close.
func (m *Memory) Closed() { m.driver.closed() }
