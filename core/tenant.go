package core

import (
	"cmp"
	"math"
)

// This file keeps the blocks of a device's tenants apart.
//
// A page or chunk comes back only when all its blocks have. If two tenants shared one, neither could be charged for it, and neither
// could promise to give it back. So each page or chunk belongs to one tenant, and what a tenant keeps is its footprint. The free
// bytes in a tenant's own pages are its gaps. To the space a gap looks live, so nobody else is placed there.
//
// With pages of 4 KiB, a tenant's first block of 1 KiB has a footprint of 4 KiB and leaves a gap of 3. Its next three such blocks
// cost nothing. The page goes back when the last of the four is freed.
//
// The caller gives each tenant a small number, and states these terms with each request:
//
//   - mostCost bounds the growth of the tenant's footprint. More is ErrOutOfMemory.
//   - ahead is the bytes that the tenant is expected to ask for next. If it can, the allocator leaves room for them behind the block.
//   - left bounds all that the tenant could still ask for, so that no chunk is larger than it can use.

// A tenant is the gaps and the footprint of one budget.
type tenant struct {
	footprint int
	gaps      ref // a treap by size
	// frontier is the gap behind the block that was placed last, or 0. The next block may begin there and run on into free pages.
	frontier ref
}

// gapBin marks a gap, in place of the bin that a hole has.
const gapBin = math.MaxUint16

func (s *space) tenant(number uint32) *tenant {
	for int(number) >= len(s.tenants) {
		s.tenants = append(s.tenants, tenant{})
	}
	return &s.tenants[number]
}

// Footprint gives the bytes of a tenant's pages or chunks, and of its largest gap.
func (c spaceControls) Footprint(number uint32) (footprint, largestGap int) {
	s, t := c.of, c.of.tenant(number)
	return t.footprint, s.segments.at(lastIn(&s.segments, t.gaps)).size
}

func (s *space) isGap(r ref) bool {
	return s.segments.at(r).list == inUse && s.segments.at(r).bin == gapBin
}

func (s *space) addGap(t *tenant, r ref) {
	s.segments.at(r).list, s.segments.at(r).bin = inUse, gapBin
	insertInto(&s.segments, &t.gaps, r, s.segments.at(r))
}

func (s *space) removeGap(t *tenant, r ref) {
	removeFrom(&s.segments, &t.gaps, r, s.segments.at(r))
	s.segments.at(r).bin = 0
	if t.frontier == r {
		t.frontier = 0
	}
}

// absorbGap makes a gap a part of the segment beside it.
func (s *space) absorbGap(t *tenant, into, gap ref) {
	s.removeGap(t, gap)
	seg := s.segments.at(into)
	seg.addr, seg.size = min(seg.addr, s.segments.at(gap).addr), seg.size+s.segments.at(gap).size
	s.destroy(gap)
}

// split cuts a segment that is in no index in two, and gives the upper part.
func (s *space) split(r ref, at uintptr) ref {
	upper := s.create(at, int(s.segments.at(r).end()-at), r, s.segments.at(r).next)
	s.segments.at(r).size -= s.segments.at(upper).size
	return upper
}

// gapFor gives the smallest gap that holds a block, and the block's address there; or 0.
func (s *space) gapFor(t *tenant, size, alignment int) (ref, uintptr) {
	r := ceilingIn(&s.segments, t.gaps, size, 0)
	for tries := fewTries; r != 0; tries-- {
		if addr, ok := s.firstSite(r, size, alignment); ok {
			return r, addr
		}
		gap := s.segments.at(r)
		if padded := size + alignment - 1; tries == 0 && padded > gap.size {
			r = ceilingIn(&s.segments, t.gaps, padded, 0)
		} else {
			r = ceilingIn(&s.segments, t.gaps, gap.size, gap.addr+1)
		}
	}
	return 0, 0
}

// carveOwn makes a part of a segment live. The segment is the tenant's and in no index, and the rest of it becomes gaps.
func (s *space) carveOwn(t *tenant, r ref, addr uintptr, size int) Block {
	if below := r; addr > s.segments.at(r).addr {
		r = s.split(below, addr)
		s.addGap(t, below)
	}
	if size < s.segments.at(r).size {
		above := s.split(r, addr+uintptr(size))
		s.addGap(t, above)
		t.frontier = cmp.Or(t.frontier, above)
	}
	s.live.insert(&s.segments, r)
	return Block{Addr: addr, Size: size}
}

func tooCostly(size int) error { return noRoom{size, "and their budget may keep no more memory now"} }
