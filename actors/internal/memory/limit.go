package memory

import "cmp"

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
