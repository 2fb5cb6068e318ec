package memory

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

// A placer is an allocator that can change a block's size in place.
type placer interface {
	allocator
	Resize(b core.Block, size int) (core.Block, error)
}

// placement is a core.Paged or a core.Growing, with its controls.
type placement struct {
	allocator
	controls   core.Controls
	driver     *driver
	entries    *Entries     // or nil
	tenancy    core.Tenancy // for whom it places now; Tenant is 0 for the device itself
	leave      int64        // bytes of the limit that no chunk may take
	cachedOnly bool         // no new chunk is taken
}

// A controller is a placement while it is being made.
type controller placement

// TakeControls is called by the allocator's constructor.
func (p *controller) TakeControls(c core.Controls) { p.controls = c }

func (p *placement) Resize(b core.Block, size int) (resized core.Block, err error) {
	if p.tenancy.Tenant != 0 {
		resized, err = p.controls.ResizeApart(p.tenancy, b, size)
	} else {
		resized, err = p.controls.Resize(b, size)
	}
	p.replaced(b, resized)
	return resized, err
}

// replaced follows each change of a block. The zero Block stands for none.
func (p *placement) replaced(before, after core.Block) {
	p.entries.note(after, +1)
	p.entries.note(before, -1)
}

func (p *placement) placed(b core.Block, err error) (core.Block, error) {
	p.entries.note(b, +1)
	return b, err
}

func (p *placement) Free(b core.Block) error {
	p.entries.note(b, -1)
	if p.tenancy.Tenant != 0 {
		return p.controls.FreeApart(p.tenancy.Tenant, b)
	}
	return p.allocator.Free(b)
}

func (p *placement) AllocGrowable(size, most, alignment int) (core.Block, error) {
	if p.tenancy.Tenant != 0 {
		return p.placed(p.controls.AllocApart(p.tenancy, size, most, alignment))
	}
	return p.placed(p.controls.AllocGrowable(size, most, alignment))
}

// What a placement takes its memory from. These also receive its controls.
type (
	controlledChunks struct {
		raw
		*controller
	}
	controlledPages struct {
		pages
		*controller
	}
	movingPages struct{ controlledPages }
)

// place sets addresses aside if most is above 0, which only an allocator with pages is asked for.
func place(a allocator, size, most, alignment int) (core.Block, error) {
	if most == 0 {
		return a.AllocAligned(size, alignment)
	}
	return a.(interface {
		AllocGrowable(size, most, alignment int) (core.Block, error)
	}).AllocGrowable(size, most, alignment)
}

// For devices without pages. Larger chunks would pack better, but each is kept whole by its last small buffer.
const growingChunk = 4 << 20

func chooseAllocator(d *driver, build func(core.Allocator) (core.Allocator, error)) (placer, error) {
	if build == nil {
		return defaultAllocator(d)
	}
	built, err := build(raw{d})
	if err == nil && built == nil {
		err = fmt.Errorf("%w: %v: WithAllocator built no allocator", core.ErrInvalid, d.info.Place)
	}
	return usersAllocator{built, d.info.Place}, err
}

// defaultAllocator gives core.Paged where the device has pages, and core.Growing elsewhere.
func defaultAllocator(d *driver) (placer, error) {
	p := &placement{driver: d}
	pager, ok := d.device.(devices.Pager)
	if !ok {
		p.allocator = core.NewGrowing(controlledChunks{raw{d}, (*controller)(p)}, int(min(d.limit, growingChunk)))
		return p, nil
	}
	region, err := pages{d, pager}.firstRegion()
	if err != nil {
		return nil, err
	}
	controlled := controlledPages{pages{d, pager}, (*controller)(p)}
	var below core.Pager = controlled
	if _, moves := pager.(mover); moves {
		below = movingPages{controlled}
	}
	d.paged, err = core.NewPaged(below, region, pager.PageSize(), d.limit)
	p.allocator = d.paged
	return p, err
}

// usersAllocator adds to a user's allocator what the default ones do themselves: alignment, and a flush before a refusal.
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

// Resize uses what the block has to spare.
func (usersAllocator) Resize(b core.Block, size int) (core.Block, error) {
	if size > b.Size {
		return b, core.ErrTooLarge
	}
	return b, nil
}
