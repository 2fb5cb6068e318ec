package memory

import (
	"cmp"
	"errors"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/fault"
)

// Page gives the unit in which the default placement holds memory.
func (m *Memory) Page() int64 {
	if _, paged := m.driver.device.(devices.Pager); paged {
		return m.driver.limitUnit
	}
	return min(growingChunk, m.Limit())
}

// Slack is that of an admission.Supply. With chunks there is no bound.
func (m *Memory) Slack() int64 {
	if m.driver.paged == nil {
		return m.Limit()
	}
	return m.BusyBytes()
}

// RoundLimit gives the limit that stands for one that was asked for. It is 0 for less than a page.
func (m *Memory) RoundLimit(limit int64) int64 {
	limit = min(limit, m.driver.info.Capacity)
	return limit - limit%m.driver.limitUnit
}

// SetLimit gives back cache to get under a limit from RoundLimit, and reports whether that now is the limit.
func (m *Memory) SetLimit(limit int64) (done bool, err error) {
	d := &m.driver
	switch {
	case m.InUse() > limit:
		return false, nil
	case d.paged != nil:
		err = fault.Call(d.info.Place, func() error { return m.placement.controls.SetLimit(limit) })
	case d.reserved > limit:
		d.returnLeftovers(false)
		err = fault.Call(d.info.Place, m.counted.Flush)
	}
	if errors.Is(err, ErrLater) || errors.Is(err, core.ErrOutOfMemory) { // a later turn gets further
		err = nil
	}
	if err != nil || d.reserved > limit {
		return false, err
	}
	d.limit = limit
	return true, nil
}

// allocLeaving is Alloc after which so many bytes must still fit: what is set aside for shares.
func (m *Memory) allocLeaving(size, most, alignment int, leave int64) (block core.Block, driverRefused bool, err error) {
	if m.isChunked() {
		return m.allocChunkedLeaving(size, alignment, leave)
	}
	m.driver.mostChunk = max(m.Limit()-leave, int64(m.Round(size))) // for a user's allocator
	block, driverRefused, err = m.allocInAny(size, most, alignment)
	m.driver.mostChunk = 0
	if err != nil || m.leaves(leave, m.busy.bytesIn(block)) {
		return block, driverRefused, err
	}
	return core.Block{}, false, cmp.Or(m.Free(block), core.ErrOutOfMemory)
}

// Leaves reports whether so many bytes would fit beside the live blocks.
func (m *Memory) Leaves(size int64) bool { return m.leaves(size, 0) }

// leaves is told how many busy bytes a block that is not yet lent may have taken.
func (m *Memory) leaves(size, reused int64) bool {
	missing := size - (m.Limit() - m.InUse() - m.BusyBytes() + reused)
	if isLeft := missing <= 0 || size == 0; isLeft || missing > 2*m.Page() || m.BusyBytes() > 0 {
		return isLeft
	}
	// A block can share its first and its last page, and only placing one tells whether it would.
	block, err := m.counted.AllocAligned(m.Round(int(size)), 1)
	if err != nil || m.counted.Free(block) != nil {
		return false
	}
	m.idle.noteFreed(block)
	return true
}
