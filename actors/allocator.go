package actors

import (
	"errors"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

// allocator is what a device actor places its buffers with.
type allocator interface {
	AllocAligned(size, alignment int) (core.Block, error)
	Free(core.Block) error
	Flush() error
}

// For devices without pages. Larger chunks would pack better, but each is kept whole by its last small buffer.
const growingChunk = 4 << 20

func chooseAllocator(b *budget, build func(core.Allocator) (core.Allocator, error)) (allocator, error) {
	if build == nil {
		return defaultAllocator(b)
	}
	built, err := build(raw{b})
	if err == nil && built == nil {
		err = fmt.Errorf("%w: %v: WithAllocator built no allocator", core.ErrInvalid, b.info.Place)
	}
	return usersAllocator{built, b.info.Place}, err
}

// defaultAllocator gives core.Paged where the device has pages, and core.Growing elsewhere.
func defaultAllocator(b *budget) (allocator, error) {
	pager, ok := b.device.(devices.Pager)
	if !ok {
		return core.NewGrowing(raw{b}, int(min(b.limit, growingChunk))), nil
	}
	// Holes cost only addresses, so be generous with those; but a process has just 128 TiB, and may be given less.
	limit := int(b.limit)
	size := max(4*limit, min(64*limit, 64<<30)) + 2<<30
	region, err := pager.Reserve(size)
	for err != nil && errors.Is(err, core.ErrOutOfMemory) && size > limit {
		size = max(limit, size/2&^(pager.PageSize()-1))
		region, err = pager.Reserve(size)
	}
	if err != nil {
		return nil, err
	}
	b.region = region
	b.paged, err = core.NewPaged(pages{b, pager}, region, pager.PageSize(), b.limit)
	return b.paged, err
}

// usersAllocator gives a user's allocator the manners of the default ones.
type usersAllocator struct {
	core.Allocator
	place core.Place
}

// AllocAligned pads. The ledger finds the aligned address in the block.
func (a usersAllocator) AllocAligned(size, alignment int) (core.Block, error) {
	size += alignment - 1
	block, err := a.Alloc(size)
	if errors.Is(err, core.ErrOutOfMemory) {
		if err = a.Flush(); err == nil {
			block, err = a.Alloc(size)
		}
	}
	if err == nil && block.Size < size {
		err = fmt.Errorf("%w: %v: the allocator gave %d bytes for %d", core.ErrDevice, a.place, block.Size, size)
		return core.Block{}, errors.Join(err, a.Free(block))
	}
	return block, err
}
