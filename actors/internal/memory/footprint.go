package memory

import "github.com/allot/allot/core"

// This file says how much of the limit blocks take, and how much a share or claim keeps.

// LeastTaken gives the bytes of the limit that each of several blocks takes at best. No two can start within one step of their
// alignment, and those that have addresses set aside share no page.
func (m *Memory) LeastTaken(spec Spec) int64 {
	size, most := m.extent(spec)
	step := min(int64(spec.Alignment), m.Page())
	switch {
	case !m.IsPaged():
		step = 1
	case most > 0:
		step = m.Page()
	}
	return (int64(size) + step - 1) & -step
}

// WorstTaken gives what each of many such blocks adds to the footprint of a share or claim, at worst.
func (m *Memory) WorstTaken(spec Spec) int64 {
	least, page := m.LeastTaken(spec), m.Page()
	switch {
	case !m.IsPaged() && spec.Alignment > 1:
		return int64(m.round(int(least) + spec.Alignment - 1))
	case !m.IsPaged():
		return least
	case least >= page:
		return (least + page - 1) & -page
	}
	inAPage := page / least
	return (page + inAPage - 1) / inAPage
}

// Footprint gives what the blocks of a share or claim keep, and the largest free range in that. Of a user's allocator, only the sizes
// of its blocks are known.
func (m *Memory) Footprint(tenant uint32) (footprint, largestGap int64) {
	if m.placement == nil {
		return m.unplaced[tenant], 0
	}
	held, gap := m.placement.controls.Footprint(tenant)
	if len(m.unplaced) > 0 {
		held += int(m.unplaced[tenant])
	}
	if es := m.entries; es != nil {
		if es.onlyTheir[tenant] > 0 { // to use a gap beside entries would keep their page
			gap = 0
		}
		held += int(es.held[tenant] - es.onlyTheir[tenant])
	}
	return int64(held), int64(gap)
}

// countForUser adds a block of a user's allocator to its tenant's footprint, or with a sign of -1 takes it out.
func (m *Memory) countForUser(tenant uint32, block core.Block, sign int) {
	if m.placement == nil {
		m.addUnplaced(tenant, sign*m.countedAs(block).Size)
	}
}

func (m *Memory) addUnplaced(tenant uint32, size int) {
	if tenant == 0 {
		return
	}
	if m.unplaced[tenant] += int64(size); m.unplaced[tenant] == 0 {
		delete(m.unplaced, tenant)
	}
}

// FreeOf is Free for the block of any budget.
func (m *Memory) FreeOf(tenant uint32, block core.Block) error {
	if tenant == 0 {
		return m.Free(block)
	}
	m.setTerms(Spec{Tenancy: Tenancy{Tenant: tenant}})
	defer m.setTerms(Spec{})
	m.countForUser(tenant, block, -1)
	return m.free(block)
}
