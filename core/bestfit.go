package core

// BestFit is an Allocator over one region. It gives exact sizes from the low end of the smallest free block that
// fits, and merges free neighbours.
type BestFit struct {
	space *space
}

// NewBestFit manages region, which stays the caller's to free. A region that is empty, or that runs past the last
// address, holds nothing.
func NewBestFit(region Block) *BestFit {
	a := &BestFit{space: newSpace()}
	if region.Size > 0 && region.end() > region.Addr {
		a.space.addRegion(region, front)
	}
	return a
}

// Alloc implements Allocator. It gives ErrOutOfMemory only when no free block is large enough.
func (a *BestFit) Alloc(size int) (Block, error) {
	if a.space == nil {
		return Block{}, errUnmade
	}
	if size <= 0 {
		return Block{}, refuseSize(size)
	}
	hole := a.space.smallest(front, size)
	if hole == 0 {
		return Block{}, noRoom{size, "and no free block is that large"}
	}
	return a.space.carve(hole, a.space.segments.at(hole).addr, size), nil
}

// Free implements Allocator.
func (a *BestFit) Free(b Block) error {
	_, err := a.space.release(b)
	return err
}

// Flush implements Allocator. It does nothing, as there is no layer below.
func (a *BestFit) Flush() error { return nil }

// FreeBlocks counts the separate free ranges.
func (a *BestFit) FreeBlocks() int {
	if a.space == nil {
		return 0
	}
	return a.space.holes[front].count
}
