package core

import "errors"

// Buffered is an Allocator that keeps freed blocks whole, and reuses one of size S when size <= S < 2*size.
type Buffered struct {
	under Allocator
	space *space // each block is a region of its own, so none merge
}

// NewBuffered caches the blocks of under. Flush gives the cached ones back.
func NewBuffered(under Allocator) *Buffered { return &Buffered{under: under, space: newSpace()} }

// Alloc implements Allocator. When the layer below is out of memory, it evicts cached blocks, largest first, until
// the request fits or the cache is empty.
func (a *Buffered) Alloc(size int) (Block, error) {
	if a.under == nil {
		return Block{}, errUnmade
	}
	if size <= 0 {
		return Block{}, refuseSize(size)
	}
	r := a.space.smallest(front, size)
	if r == 0 || a.space.segments.at(r).size-size >= size {
		b, err := a.fetch(size)
		if err != nil {
			return Block{}, err
		}
		r = a.space.addRegion(b, front)
	}
	whole := a.space.segments.at(r).block()
	return a.space.carve(r, whole.Addr, whole.Size), nil
}

func (a *Buffered) fetch(size int) (Block, error) {
	for {
		b, err := a.under.Alloc(size)
		victim := a.space.largest(front)
		if victim == 0 || !errors.Is(err, ErrOutOfMemory) {
			return b, err
		}
		if err := returnRegion(a.space, victim, a.under); err != nil {
			return Block{}, err
		}
	}
}

// Free implements Allocator. The block stays cached.
func (a *Buffered) Free(b Block) error {
	_, err := a.space.release(b)
	return err
}

// Flush implements Allocator. A block that the layer below fails to take stays cached.
func (a *Buffered) Flush() error { return flushRegions(a.space, front, a.under) }

// flushRegions is the Flush of an allocator whose regions are blocks of under, and whose idle regions are on one list.
func flushRegions(s *space, idle holeList, under Allocator) error {
	if under == nil {
		return errUnmade
	}
	if err := returnRegions(s, idle, under); err != nil {
		return err
	}
	return under.Flush()
}

// returnRegion frees a hole that is a whole block of under, and keeps it if that fails.
func returnRegion(s *space, r ref, under Allocator) error {
	if err := under.Free(s.segments.at(r).block()); err != nil {
		return err
	}
	s.drop(r)
	return nil
}

// returnRegions frees every hole on a list, each a whole block of under, except those that queued work still uses. Those are taken
// off the list during the loop, so that it reaches the smaller ones.
func returnRegions(s *space, on holeList, under Allocator) error {
	var kept []ref
	defer func() {
		for _, r := range kept {
			s.file(r, on)
		}
	}()
	for r := s.largest(on); r != 0; r = s.largest(on) {
		if !s.mayReturn(s.segments.at(r).block()) {
			s.unfile(r)
			kept = append(kept, r)
		} else if err := returnRegion(s, r, under); err != nil {
			return err
		}
	}
	return nil
}
