package memory

import (
	"errors"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

// pages is the core.Pager of a driver. The paged allocator keeps to the limit itself.
type pages struct {
	d     *driver
	pager devices.Pager
}

func (p pages) Commit(block core.Block) error {
	if err := p.d.pass(block.Size, false); err != nil {
		return err
	}
	err := p.pager.Commit(block)
	p.d.refused = errors.Is(err, core.ErrOutOfMemory)
	if err != nil {
		return err
	}
	p.d.took(block)
	return nil
}

func (p pages) Decommit(block core.Block) error {
	if p.d.paused {
		return ErrLater
	}
	if err := p.pager.Decommit(block); err != nil {
		return err
	}
	p.d.returned(block.Size)
	p.d.spend(block.Size)
	return nil
}

// firstRegion gives the addresses to begin with. Holes cost only addresses, and a card has plenty. The host's are shared with
// the Go heap, and may be limited.
func (p pages) firstRegion() (core.Block, error) {
	limit := int(p.d.limit)
	if p.d.isHost() {
		return p.reserve(p.pager.PageSize(), min(limit, 1<<30)*5/4)
	}
	return p.reserve(limit, max(4*limit, min(64*limit, 64<<30))+2<<30)
}

// MoreAddresses is for core.Paged. It doubles what there is, so that there are few regions.
func (p pages) MoreAddresses(least int) (core.Block, error) {
	var all int
	for _, region := range p.d.regions {
		all += region.Size
	}
	region, err := p.reserve(least, max(all, least, min(2*least, int(p.d.limit)*5/4)))
	p.d.refused = errors.Is(err, core.ErrOutOfMemory)
	return region, err
}

// reserve takes wanted addresses, or ever fewer down to least.
func (p pages) reserve(least, wanted int) (core.Block, error) {
	page := p.pager.PageSize()
	for size := wanted; ; size = max(least, size/4) {
		region, err := p.pager.Reserve((size + page - 1) & -page)
		switch {
		case err == nil:
			p.d.regions = append(p.d.regions, region)
			return region, nil
		case !errors.Is(err, core.ErrOutOfMemory):
			return region, err
		case size <= least:
			return region, fmt.Errorf("the process has run out of addresses: %w", err)
		}
	}
}

func (d *driver) isHost() bool {
	_, host := d.device.(devices.HostMemory)
	return host
}

// A mover is a device that can put the memory of committed pages behind bare ones. Move is that of core's mover.
type mover interface {
	Move(to uintptr, from core.Block) (moved bool, err error)
}

// movingPages is the core.Pager of a device that is a mover.
type movingPages struct {
	pagesBelow
	mover mover
}

// Move is for core.Paged.
func (p movingPages) Move(to uintptr, from core.Block) (moved bool, err error) {
	d := p.d
	if d.paused {
		return false, ErrLater
	}
	if moved, err = p.mover.Move(to, from); err != nil {
		return false, err
	}
	if !moved {
		d.returned(from.Size)
		d.spend(from.Size)
		return false, nil
	}
	d.calls++
	d.spend(from.Size / movingIsQuickerBy)
	d.contents.cameFromDevice(core.Block{Addr: to, Size: from.Size}, false) // they have what their last holder wrote
	return true, nil
}

// Mend is for core.Paged. Of the devices that move pages, only Host has any use for it.
func (p movingPages) Mend(bare core.Block) {
	if mender, mends := p.mover.(interface{ Mend(core.Block) }); mends {
		mender.Mend(bare)
	}
}

// A move takes at most this part of the time that it takes to give the pages back.
const movingIsQuickerBy = 4
