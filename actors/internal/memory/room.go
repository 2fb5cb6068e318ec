package memory

import (
	"cmp"
	"errors"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
)

// This file is for what shares a device's limit with its allocator: counts, and whoever else draws on the same memory.

// Gate hears of each change in what a device has.
type Gate interface {
	// Take comes before the device has more. An error refuses that: core.ErrOutOfMemory, or ErrLater.
	Take(size int64, onHeap bool) error
	Gave(onHeap bool)
}

// shared is what a driver knows of the counts, and of the room that others leave.
type shared struct {
	gate           Gate  // or nil
	room, keep     int64 // as in Narrow
	confined       bool  // see Confine
	onHeap, native int64 // the sums of CountOnly and of CountNative
	freedOnHeap    int64
}

func (s *shared) counted() int64 { return s.onHeap + s.native }

// space gives what the allocator may reserve.
func (d *driver) space() int64 {
	if d.confined {
		return min(d.limit, d.room, d.keep) - d.counted()
	}
	return min(d.limit, d.room) - d.counted()
}

func (d *driver) isOnHeap() bool { return d.info.Place.Kind == "heap" }

// pass asks the gate whether the device may take size more bytes.
func (d *driver) pass(size int, onHeap bool) error {
	if d.gate == nil {
		return nil
	}
	d.refused = false
	return d.gate.Take(int64(size), onHeap)
}

func (d *driver) noteReturned(size int, onHeap bool) {
	if onHeap {
		d.freedOnHeap += int64(size)
	}
	if d.gate != nil {
		d.gate.Gave(onHeap)
	}
}

// SetGate is called once.
func (m *Memory) SetGate(gate Gate) { m.driver.gate = gate }

// Holdings gives what the device has outside the Go heap and on it, and all that it has ever given back on it.
func (m *Memory) Holdings() (mapped, onHeap, freedOnHeap int64) {
	d := &m.driver
	if d.isOnHeap() {
		return d.native, d.reserved + d.onHeap, d.freedOnHeap
	}
	return d.reserved + d.native, d.onHeap, d.freedOnHeap
}

// Room is the limit, or what others leave if that is less.
func (m *Memory) Room() int64 { return min(m.driver.limit, m.driver.room) }

// Narrow sets two bounds under the limit. From now on no request may take what is in use past room, and memory stays cached only while
// all that is reserved is within keep. It reports whether some cache has yet to go back.
func (m *Memory) Narrow(room, keep int64) (shedding bool, err error) {
	m.driver.room, m.driver.keep = room, keep
	return m.shed()
}

// shed gives back the cache that is above the limit, the room or the keep.
func (m *Memory) shed() (shedding bool, err error) {
	d := &m.driver
	keep := min(d.space(), d.keep-d.counted())
	switch {
	case m.allocator == nil:
	case d.paged != nil:
		err = fault.Call(d.info.Place, func() error { return m.placement.paged.Narrow(d.space(), keep) })
	case d.reserved > max(keep, m.placed()):
		d.returnLeftovers(false)
		err = fault.Call(d.info.Place, m.counted.Flush)
	}
	if errors.Is(err, ErrLater) {
		return true, nil
	}
	return d.pendingFrees() > 0, err
}

// Count adds spec.Size to the counts, or takes it away if it is negative.
func (m *Memory) Count(spec Spec, onHeap bool) error {
	d, size := &m.driver, int64(spec.Size)
	count := &d.native
	if onHeap {
		count = &d.onHeap
	}
	if size > 0 {
		if err := m.makeRoomToCount(spec, count, onHeap); err != nil {
			_, shedErr := m.shed()
			return cmp.Or(shedErr, err)
		}
	}
	*count += size
	d.peak = max(d.peak, d.reserved+d.counted())
	m.addUnplaced(spec.Tenant, spec.Size)
	if size >= 0 {
		return nil
	}
	d.noteReturned(-spec.Size, onHeap)
	_, err := m.shed() // which lets the allocator have that room again
	return err
}

func (m *Memory) makeRoomToCount(spec Spec, count *int64, onHeap bool) error {
	d, size := &m.driver, int64(spec.Size)
	if spec.Tenant != 0 && spec.Size > spec.MostCost || !m.leaves(size+spec.Leave, core.Block{}) {
		return core.ErrOutOfMemory
	}
	*count += size
	shedding, err := m.shed()
	fits := d.reserved <= d.space()
	*count -= size
	switch {
	case err != nil:
		return err
	case shedding && d.paused:
		return ErrLater
	case !fits:
		return core.ErrOutOfMemory
	}
	return d.pass(spec.Size, onHeap)
}

// Confine says whether requests too must stay within the keep of Narrow. That is for a device whose idle entries should go before it
// takes more memory. It gives how many bytes may be occupied.
func (m *Memory) Confine(confined bool) int64 {
	d := &m.driver
	if confined = confined && d.keep < m.Room(); confined != d.confined {
		d.confined = confined
		_, _ = m.shed() // the allocator meets any error again
	}
	return d.space() + d.counted()
}

// Keep gives the keep of Narrow, or the Room if that is less.
func (m *Memory) Keep() int64 { return min(m.Room(), m.driver.keep) }

// Occupied is InUse with the idle entries.
func (m *Memory) Occupied() int64 {
	if m.placement == nil {
		return m.Stats().Reserved
	}
	return m.InUse() + m.entries.Idle()
}

// IsUsers reports that a user's allocator places the blocks, so that nothing is known of their pages.
func (m *Memory) IsUsers() bool { return m.placement == nil }
