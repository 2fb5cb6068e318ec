package memory

import (
	"cmp"

	"github.com/allot/allot/core"
)

// Page gives the unit in which the default placement holds memory.
func (m *Memory) Page() int64 {
	if m.driver.hasPages {
		return m.driver.limitUnit
	}
	return min(growingChunk, m.Limit())
}

// Granule is the unit of a footprint: a page, or 0 if there is none.
func (m *Memory) Granule() int64 {
	if m.driver.hasPages && m.build == nil {
		return m.Page()
	}
	return 0
}

// RoundLimit gives the limit that stands for one that was asked for. It is 0 for less than a page.
func (m *Memory) RoundLimit(limit int64) int64 { return limit - limit%m.driver.limitUnit }

// SetLimit gives back cache to get under a limit from RoundLimit, and reports whether that now is the limit.
func (m *Memory) SetLimit(limit int64) (done bool, err error) {
	d, before := &m.driver, m.driver.limit
	if m.InUse()+m.entries.Idle() > limit {
		return false, nil
	}
	d.limit = limit
	if _, err = m.shed(); err == nil && d.reserved+d.counted() <= limit {
		return true, nil
	}
	d.limit = before
	_, againErr := m.shed()
	return false, cmp.Or(err, againErr)
}

// allocLeaving is Alloc after which so many bytes must still be free: what is set aside for shares and claims. A block that takes no
// further page or chunk always may be placed.
func (m *Memory) allocLeaving(spec Spec, size, most int) (core.Block, error) {
	if m.isChunked() && spec.Tenant == 0 {
		return m.allocBesideRoom(size, spec.Alignment, spec.Leave)
	}
	inUse := m.InUse()
	m.driver.mostChunk = max(m.driver.space()-spec.Leave, int64(size)) // for a user's allocator
	block, err := m.alloc(size, most, spec.Alignment)
	m.driver.mostChunk = 0
	if err != nil || m.InUse() == inUse || m.leaves(spec.Leave, block) {
		return block, err
	}
	return core.Block{}, cmp.Or(m.free(block), core.ErrOutOfMemory)
}

// leaves reports whether so many bytes are free, and used by no stream work, now that a block has been placed.
func (m *Memory) leaves(size int64, placed core.Block) bool {
	rest := m.Room() - m.InUse() - size
	return size <= 0 || rest >= 0 && (m.BusyBytes() == 0 || m.busy.keepsAtMost(rest, placed))
}
