package memory

import (
	"errors"
	"fmt"

	"github.com/allot/allot/core"
)

// An allocator places a device's blocks. It is a placement or a usersAllocator, or with checks on a guardedAllocator around either.
type allocator interface {
	// Alloc also sets addresses aside for most bytes, unless that is 0. Only an allocator with pages is asked for that.
	Alloc(size, most, alignment int) (core.Block, error)
	Free(core.Block) error
	Flush() error
}

// A resizer is an allocator that can change a block's size in place.
type resizer interface {
	allocator
	Resize(b core.Block, size int) (core.Block, error)
}

// Build makes a user's allocator.
type Build func(raw core.Allocator) (core.Allocator, error)

func (build Build) over(d *driver) (usersAllocator, error) {
	built, err := build(raw{d})
	if err == nil && built == nil {
		err = fmt.Errorf("%w: %v: WithAllocator built no allocator", core.ErrInvalid, d.info.Place)
	}
	return usersAllocator{built, d.info.Place}, err
}

// usersAllocator adds to a user's allocator what the default ones do themselves: alignment, and a flush before a refusal.
type usersAllocator struct {
	core.Allocator
	place core.Place
}

// Alloc pads. The ledger finds the aligned address in the block.
func (a usersAllocator) Alloc(size, _, alignment int) (core.Block, error) {
	size += alignment - 1
	block, err := a.Allocator.Alloc(size)
	if errors.Is(err, core.ErrOutOfMemory) {
		if err = a.Flush(); err == nil {
			block, err = a.Allocator.Alloc(size)
		}
	}
	if err == nil && block.Size < size {
		err = fmt.Errorf("%w: %v: the allocator gave %d bytes for %d", core.ErrDevice, a.place, block.Size, size)
		return core.Block{}, errors.Join(err, a.Free(block))
	}
	return block, err
}

// Resize uses what the block has to spare.
func (usersAllocator) Resize(b core.Block, size int) (core.Block, error) {
	if size > b.Size {
		return b, core.ErrTooLarge
	}
	return b, nil
}
