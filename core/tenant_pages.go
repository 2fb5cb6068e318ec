package core

import "cmp"

// This file has Paged's part of tenant.go. A tenant's blocks lie in runs of whole pages.

// charge adds to a tenant's footprint the pages that have become used since their count was usedBefore.
func (a *Paged) charge(t *tenant, usedBefore int) { t.footprint += (a.used - usedBefore) << a.pageBits }

// AllocApart places a tenant's block: in a gap, or else across its frontier, or else at the start of a new run. If most is above 0,
// the block is as from AllocGrowable, and has its pages to itself.
func (a *pagedControls) AllocApart(number uint32, size, most, alignment, mostCost, ahead int) (Block, error) {
	if !a.isPossible(size, alignment) {
		return Block{}, a.refuse(size, alignment)
	}
	s, t := a.space, a.space.tenant(number)
	defer a.charge(t, a.used)
	if most == 0 {
		if gap, addr := s.gapFor(t, size, alignment); gap != 0 {
			s.removeGap(t, gap)
			return s.carveOwn(t, gap, addr, size), nil
		}
		if b, err := a.acrossFrontier(t, size, alignment, mostCost); b.Size > 0 || err != nil {
			return b, err
		}
	}
	pages, alignment := a.wholePages(size), max(alignment, a.pageSize())
	if pages > mostCost {
		return Block{}, tooCostly(size)
	}
	if most > 0 {
		return a.AllocGrowable(size, most, alignment)
	}
	run, err := a.newRun(pages, alignment, ahead)
	if err != nil {
		return Block{}, err
	}
	t.frontier = 0
	return s.carveOwn(t, s.live.remove(&s.segments, run), run.Addr, size), nil
}

// acrossFrontier gives the zero Block if the addresses behind the frontier will not do.
func (a *Paged) acrossFrontier(t *tenant, size, alignment, mostCost int) (Block, error) {
	s, gap := a.space, t.frontier
	end := s.segments.at(gap).end()
	addr, _ := s.segments.at(gap).holds(size, alignment)
	if gap == 0 || end != a.pageFloor(end) || addr >= end || addr+uintptr(size) <= end || !s.mayPlace(Block{Addr: addr, Size: size}) {
		return Block{}, nil
	}
	more := a.wholePages(size - int(end-addr))
	hole, blocked := s.holeAbove(gap, more)
	if blocked != nil || more > mostCost {
		return Block{}, nil //nolint:nilerr // another place may do
	}
	if err := a.use(a.siteAt(hole, end, more), more); err != nil {
		return Block{}, err
	}
	s.removeGap(t, gap)
	s.extend(gap, more)
	return s.carveOwn(t, gap, addr, size), nil
}

// newRun takes whole pages. A run wastes the end of its last page, so one that is to grow by ahead bytes gets a hole with room for that.
func (a *Paged) newRun(size, alignment, ahead int) (Block, error) {
	if ahead == 0 {
		return a.AllocAligned(size, alignment)
	}
	hole, addr, _ := a.anyHole(size+ahead, alignment) // without addresses for that, the run may still fit alone
	if hole == 0 {
		return a.AllocAligned(size, alignment)
	}
	// At the low end, the next run of another tenant would begin right behind it.
	if high := (a.space.segments.at(hole).end() - uintptr(size+ahead)) & -uintptr(alignment); high > addr && a.space.mayPlace(Block{Addr: high, Size: size}) {
		addr = high
	}
	if err := a.use(a.siteAt(hole, addr, size), size); err != nil {
		return Block{}, err
	}
	return a.space.carve(hole, addr, size), nil
}

// FreeApart is Free for a tenant's block.
func (a *pagedControls) FreeApart(number uint32, b Block) error {
	s, t := a.space, a.space.tenant(number)
	defer a.charge(t, a.used)
	switch r := s.live.find(&s.segments, b); {
	case r == 0:
		return refuseBlock(b)
	case s.hasAside(r):
		return a.Free(b)
	}
	a.giveUp(t, s.live.remove(&s.segments, b))
	return nil
}

// giveUp joins a segment that is in no index with the gaps in its first and last page. The whole pages in that become a hole.
func (a *Paged) giveUp(t *tenant, r ref) {
	s := a.space
	// A gap across the edge of a page may be another tenant's.
	if seg := *s.segments.at(r); seg.addr != a.pageFloor(seg.addr) && s.isGap(seg.prev) {
		s.absorbGap(t, r, seg.prev)
	}
	if seg := *s.segments.at(r); seg.end() != a.pageFloor(seg.end()) && s.isGap(seg.next) {
		s.absorbGap(t, r, seg.next)
	}
	seg := *s.segments.at(r)
	from, to := a.pageFloor(seg.addr+uintptr(a.pageSize()-1)), a.pageFloor(seg.end())
	if from >= to {
		s.addGap(t, r)
		return
	}
	if below := r; from > seg.addr {
		r = s.split(below, from)
		s.addGap(t, below)
		t.frontier = cmp.Or(t.frontier, below)
	}
	if to < seg.end() {
		s.addGap(t, s.split(r, to))
	}
	a.used -= int(to-from) >> a.pageBits
	s.merge(r)
	s.file(r, cachedHoles)
}

// ResizeApart is Resize for a tenant's block.
func (a *pagedControls) ResizeApart(number uint32, b Block, size, mostCost int) (Block, error) {
	s, t := a.space, a.space.tenant(number)
	defer a.charge(t, a.used)
	r, err := s.findLive(b, size)
	switch {
	case err != nil || size == b.Size:
		return b, err
	case s.hasAside(r) && a.wholePages(size)-a.wholePages(b.Size) > mostCost:
		return b, tooCostly(size)
	case s.hasAside(r):
		return a.Resize(b, size)
	case size > b.Size:
		if err := a.annex(t, r, size, mostCost); err != nil {
			return b, err
		}
	}
	if size < s.segments.at(r).size {
		a.giveUp(t, s.split(r, b.Addr+uintptr(size)))
	}
	return Block{Addr: b.Addr, Size: size}, nil
}

// annex grows a live segment to at least size bytes, with the gap in its last page and the free pages behind that.
func (a *Paged) annex(t *tenant, r ref, size, mostCost int) error {
	s, seg, last := a.space, *a.space.segments.at(r), r
	if seg.end() != a.pageFloor(seg.end()) && s.isGap(seg.next) {
		last = seg.next
	}
	end := s.segments.at(last).end()
	if !s.mayPlace(Block{Addr: seg.end(), Size: size - seg.size}) {
		return noRoom{size, "and work still uses the addresses above the block"}
	}
	if missing := size - int(end-seg.addr); missing > 0 {
		more := a.wholePages(missing)
		hole, err := s.holeAbove(last, more)
		if err != nil {
			return err
		}
		if more > mostCost {
			return tooCostly(size)
		}
		if err := a.use(a.siteAt(hole, end, more), more); err != nil {
			return err
		}
		defer s.extend(r, more) // once the gap is out of the way
	}
	if last != r {
		s.absorbGap(t, r, last)
	}
	return nil
}

// CutHead frees a tenant's block below an address, at which a page begins inside the block. It gives the rest.
func (a *pagedControls) CutHead(number uint32, b Block, at uintptr) (Block, error) {
	s, t := a.space, a.space.tenant(number)
	defer a.charge(t, a.used)
	head := s.live.remove(&s.segments, b)
	if head == 0 {
		return b, refuseBlock(b)
	}
	s.live.insert(&s.segments, s.split(head, at))
	a.giveUp(t, head)
	return Block{Addr: at, Size: int(b.end() - at)}, nil
}
