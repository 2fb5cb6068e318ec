package core

import (
	"cmp"
	"fmt"
	"math"
)

// This file has the blocks of Paged that change their size.
//
// The problem: a block can grow in place only while the addresses above it are free, and best fit would soon put a block there.
//
// The rule: a growable block has the addresses that it may need set aside, as a hole on a list that no allocation searches.
// Those addresses cost no memory until the block grows into them. Freeing the block frees them too.
//
// For example, with pages of 4K, a block of 4K that may grow to 1M is [live 4K][aside 1020K], and uses one page. A resize to 12K
// commits two more pages, and leaves [live 12K][aside 1012K].

// AllocGrowable is AllocAligned that sets addresses aside, so that a Resize up to most always finds them free. They cost no memory.
func (a *pagedControls) AllocGrowable(size, most, alignment int) (Block, error) {
	switch {
	case !a.isPossible(size, alignment):
		return Block{}, a.refuse(size, alignment)
	case most < size || most > math.MaxInt/2-alignment:
		return Block{}, fmt.Errorf("%w: a block of %d bytes cannot be made to grow to %d", ErrInvalid, size, most)
	}
	// The set-aside addresses must end on a page boundary. A page that they shared with the next hole would lie wholly in neither,
	// and so would count as used.
	reach := most + a.pageSize() - 1
	hole, addr, err := a.anyHole(reach, alignment)
	if hole == 0 {
		return Block{}, cmp.Or[error](err, noRoom{most, "and that many addresses are not free"})
	}
	at := a.siteAt(hole, addr, size)
	if err := a.back(at, size); err != nil {
		return Block{}, err
	}
	a.used += at.claimed
	end := a.pageFloor(addr + uintptr(reach))
	s := a.space
	r := s.live.find(&s.segments, s.carve(hole, addr, int(end-addr)))
	s.segments.at(r).size = size
	s.file(s.create(addr+uintptr(size), int(end-addr)-size, r, s.segments.at(r).next), asideFront)
	return Block{Addr: addr, Size: size}, nil
}

// Resize changes the size of a live block in place, and gives the block to Free from then on. It is ErrTooLarge if the addresses
// above the block are taken, and ErrOutOfMemory if the limit leaves too few pages. After an error, b is as it was.
func (a *pagedControls) Resize(b Block, size int) (Block, error) {
	r, err := a.space.findLive(b, size)
	switch {
	case err != nil:
		return b, err
	case size < b.Size:
		hole := a.space.shrink(r, size)
		a.used -= a.alone(a.space.segments.at(hole), b.Addr+uintptr(size), b.Size-size)
	case size > b.Size:
		if err := a.grow(r, size-b.Size); err != nil {
			return b, err
		}
	}
	return Block{Addr: b.Addr, Size: size}, nil
}

func (a *Paged) grow(r ref, more int) error {
	a.setMoreAside(a.space.segments.at(r).next, more)
	hole, err := a.space.holeAbove(r, more)
	if err != nil {
		return err
	}
	if err := a.use(a.siteAt(hole, a.space.segments.at(hole).addr, more), more); err != nil {
		return err
	}
	a.space.extend(r, more)
	return nil
}

// setMoreAside lets a growable block grow past its most. It enlarges the set-aside hole to at least size bytes, by whole pages, if
// the addresses above it are free. It does nothing if aside is any other kind of segment.
func (a *Paged) setMoreAside(aside ref, size int) {
	s := a.space
	if seg := s.segments.at(aside); !seg.list.isAside() || seg.size >= size {
		return
	}
	more := a.wholePages(size - s.segments.at(aside).size)
	if _, err := s.holeAbove(aside, more); err == nil {
		s.unfile(aside)
		s.extend(aside, more)
		s.file(aside, asideFront)
	}
}
