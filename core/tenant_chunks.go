package core

import "cmp"

// This file has Growing's part of tenant.go. A tenant has whole chunks, and all their free bytes are its gaps.
//
// A chunk is cut to fit: it holds a whole number of blocks like the one that it is taken for. A tenant's first chunks are small, and
// a large block has one to itself. So blocks of one size waste nothing.

const leastTenantChunk = 64 << 10

// AllocApart places a tenant's block in a gap, or else in a chunk that becomes the tenant's.
func (a *growingControls) AllocApart(number uint32, size, alignment, mostCost, ahead, left int) (Block, error) {
	if err := checkAlignment(alignment); err != nil || size <= 0 {
		return Block{}, cmp.Or(err, refuseSize(size))
	}
	s, t := a.space, a.space.tenant(number)
	if gap, addr := s.gapFor(t, size, alignment); gap != 0 {
		s.removeGap(t, gap)
		return s.carveOwn(t, gap, addr, size), nil
	}
	if size > mostCost {
		return Block{}, tooCostly(size)
	}
	step := (size + alignment - 1) & -alignment
	usual := min(max(t.footprint/8, leastTenantChunk), a.chunk, mostCost)
	further := max(min(usual/step, left/size)-1, 0) // blocks like this one that the chunk is to hold
	wanted := min(max(further*step, ahead)+size+alignment-1, mostCost)
	chunk, addr, err := a.chunkFor(size, alignment, wanted, min(wanted+wanted/2, mostCost))
	if err != nil {
		return Block{}, err
	}
	s.unfile(chunk)
	s.segments.at(chunk).list = inUse
	a.inUse += int64(s.segments.at(chunk).size)
	t.footprint += s.segments.at(chunk).size
	return s.carveOwn(t, chunk, addr, size), nil
}

// chunkFor gives an idle chunk of about the size wanted, or else a new one, and the block's address in it.
func (a *Growing) chunkFor(size, alignment, wanted, most int) (ref, uintptr, error) {
	s := a.space
	for _, least := range [...]int{wanted, size} {
		for chunk, tries := s.smallest(idleChunks, least), fewTries; chunk != 0 && tries > 0 && s.segments.at(chunk).size <= most; tries-- {
			if addr, ok := s.firstSite(chunk, size, alignment); ok && (least == wanted || wanted/2 < s.segments.at(chunk).size) {
				return chunk, addr, nil
			}
			chunk = s.following(chunk)
		}
	}
	chunk, addr, err := a.newChunk(wanted, size, alignment)
	if isShortage(err) && s.holes[idleChunks].count > 0 {
		if err := returnRegions(s, idleChunks, a.under); err != nil {
			return 0, 0, err
		}
		chunk, addr, err = a.newChunk(wanted, size, alignment)
	}
	if least := size + alignment - 1; isShortage(err) && least < wanted {
		return a.newChunk(least, size, alignment)
	}
	return chunk, addr, err
}

// FreeApart is Free for a tenant's block.
func (a *growingControls) FreeApart(number uint32, b Block) error {
	r := a.space.live.remove(&a.space.segments, b)
	if r == 0 {
		return refuseBlock(b)
	}
	a.giveUp(a.space.tenant(number), r)
	return nil
}

// giveUp joins a segment that is in no index with the gaps beside it. If that is the whole chunk, the chunk is idle.
func (a *Growing) giveUp(t *tenant, r ref) {
	s := a.space
	for _, neighbour := range [...]ref{s.segments.at(r).prev, s.segments.at(r).next} {
		if s.isGap(neighbour) {
			s.absorbGap(t, r, neighbour)
		}
	}
	if seg := s.segments.at(r); seg.isRegion() {
		a.inUse -= int64(seg.size)
		t.footprint -= seg.size
		s.file(r, idleChunks)
	} else {
		s.addGap(t, r)
	}
}

// ResizeApart is Resize for a tenant's block.
func (a *growingControls) ResizeApart(number uint32, b Block, size int) (Block, error) {
	s, t := a.space, a.space.tenant(number)
	r, err := s.findLive(b, size)
	if err != nil {
		return b, err
	}
	if gap, more := s.segments.at(r).next, size-b.Size; more > 0 {
		if !s.isGap(gap) || s.segments.at(gap).size < more || !s.mayPlace(Block{Addr: b.end(), Size: more}) {
			return b, errNoAddressesAbove
		}
		s.absorbGap(t, r, gap)
	}
	if size < s.segments.at(r).size {
		a.giveUp(t, s.split(r, b.Addr+uintptr(size)))
	}
	return Block{Addr: b.Addr, Size: size}, nil
}
