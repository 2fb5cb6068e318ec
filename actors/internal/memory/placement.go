package memory

import (
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

// This file is the default allocator: core.Paged where the device has pages, and core.Growing elsewhere.

// For devices without pages. Larger chunks would pack better, but each is kept whole by its last small buffer.
const growingChunk = 4 << 20

// These are the calls that core keeps for this package. core/controls.go says why, and each is documented in core.
type (
	controls interface {
		AllocAligned(size, alignment int) (core.Block, error)
		Resize(b core.Block, size int) (core.Block, error)
		Free(core.Block) error
		FreeApart(tenant uint32, b core.Block) error
		Flush() error
		Trim(choose func(cached core.Block) core.Block) (done bool, err error)
		InUse() int64
		Footprint(tenant uint32) (footprint, largestGap int)
		Avoid(placing, returning func(core.Block) core.Block)
		Walk(from core.Block, up bool, visit func(next core.Block, isLive, isHole bool) bool)
	}
	pagedControls interface {
		AllocGrowable(size, most, alignment int) (core.Block, error)
		AllocApart(tenant uint32, size, most, alignment, mostCost, ahead int) (core.Block, error)
		ResizeApart(tenant uint32, b core.Block, size, mostCost int) (core.Block, error)
		CutHead(tenant uint32, b core.Block, at uintptr) (core.Block, error)
		Narrow(room, keep int64) error
	}
	growingControls interface {
		AllocInHole(size, alignment int) (b core.Block, found bool)
		AllocApart(tenant uint32, size, alignment, mostCost, ahead, left int) (core.Block, error)
		ResizeApart(tenant uint32, b core.Block, size int) (core.Block, error)
	}
)

// Tenancy says for whom a block is placed, and on what terms. core/tenant.go explains those.
type Tenancy struct {
	Tenant                uint32 // the slot of a share or claim, or 0 for the device itself
	MostCost, Ahead, Left int
}

// placement is the allocator of a device for which the user has built none.
type placement struct {
	controls controls
	paged    pagedControls   // the same, or nil
	growing  growingControls // the same, or nil
	driver   *driver
	entries  *Entries // or nil

	// These are the terms of the block that is being placed; see setTerms.
	tenancy    Tenancy
	leave      int64 // bytes of the limit that no chunk may take
	cachedOnly bool  // no new chunk is taken
}

func newPlacement(d *driver) (*placement, error) {
	p := &placement{driver: d}
	pager, hasPages := d.device.(devices.Pager)
	if !hasPages {
		core.NewGrowing(chunksBelow{raw{d}, p}, int(min(d.limit, growingChunk))) // p gets it through TakeControls
		return p, nil
	}
	below := pagesBelow{pages{d, pager}, p}
	region, err := below.firstRegion()
	if err != nil {
		return nil, err
	}
	if mover, moves := pager.(mover); moves {
		d.paged, err = core.NewPaged(movingPages{below, mover}, region, pager.PageSize(), d.limit)
	} else {
		d.paged, err = core.NewPaged(below, region, pager.PageSize(), d.limit)
	}
	return p, err
}

// These are what a placement's allocator takes its memory from. Its constructor calls their TakeControls.
type (
	chunksBelow struct {
		raw
		above *placement
	}
	pagesBelow struct {
		pages
		above *placement
	}
)

func (c chunksBelow) TakeControls(all any) {
	c.above.controls, c.above.growing = all.(controls), all.(growingControls)
}

func (p pagesBelow) TakeControls(all any) {
	p.above.controls, p.above.paged = all.(controls), all.(pagedControls)
}

func (p *placement) Alloc(size, most, alignment int) (b core.Block, err error) {
	switch t := &p.tenancy; {
	case p.paged == nil:
		b, err = p.allocInChunks(size, alignment)
	case t.Tenant != 0:
		b, err = p.paged.AllocApart(t.Tenant, size, most, alignment, t.MostCost, t.Ahead)
	case most > 0:
		b, err = p.paged.AllocGrowable(size, most, alignment)
	default:
		b, err = p.controls.AllocAligned(size, alignment)
	}
	p.entries.note(b, +1)
	return b, err
}

func (p *placement) Resize(b core.Block, size int) (resized core.Block, err error) {
	switch t := &p.tenancy; {
	case t.Tenant == 0:
		resized, err = p.controls.Resize(b, size)
	case p.paged != nil:
		resized, err = p.paged.ResizeApart(t.Tenant, b, size, t.MostCost)
	default:
		resized, err = p.growing.ResizeApart(t.Tenant, b, size)
	}
	p.entries.noteChange(b, resized)
	return resized, err
}

func (p *placement) Free(b core.Block) error {
	p.entries.note(b, -1)
	if p.tenancy.Tenant != 0 {
		return p.controls.FreeApart(p.tenancy.Tenant, b)
	}
	return p.controls.Free(b)
}

func (p *placement) Flush() error { return p.controls.Flush() }
