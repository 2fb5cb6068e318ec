package actors

import (
	"errors"
	"fmt"
	"sync"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/lender"
)

// A budget stands between an allocator and the device. It counts what is held, and keeps that under the limit.
type budget struct {
	desk   *lender.Desk
	device devices.Device
	info   devices.Info

	limit, reserved, peak, calls int64

	blocks  map[core.Block]struct{} // from the device's Alloc
	region  core.Block              // from its Reserve
	paged   *core.Paged             // of the region
	top     uintptr                 // the end of the highest page ever committed
	refused bool                    // the last call for memory was under the limit, and failed for lack of it

	// Frees that can wait for a GPU run outside the turn, and stay reserved until they end.
	pending  int
	freeing  sync.WaitGroup
	flushers []func(error)
	freeErr  error
}

func newBudget(d devices.Device) budget {
	return budget{device: d, info: d.Info(), blocks: map[core.Block]struct{}{}}
}

func (b *budget) setLimit(limit int64) error {
	unit := b.info.Alignment
	if err := lender.CheckAlignment(b.info.Place, unit); err != nil {
		return fmt.Errorf("the device's Info: %w", err)
	}
	if pager, ok := b.device.(devices.Pager); ok {
		unit = max(unit, pager.PageSize())
	}
	if b.limit = min(limit, b.info.Capacity, maxLimit); b.limit < int64(unit) {
		return fmt.Errorf("%w: %v: the limit, %d, is less than one page of %d (the capacity is %d)",
			core.ErrInvalid, b.info.Place, b.limit, unit, b.info.Capacity)
	}
	b.limit -= b.limit % int64(unit)
	return nil
}

func (b *budget) took(size int) {
	b.calls++
	b.reserved += int64(size)
	b.peak = max(b.peak, b.reserved)
}

func (b *budget) returned(size int) {
	b.calls++
	b.reserved -= int64(size)
}

// raw is the core.Allocator of a budget: one driver call for each request.
type raw struct{ b *budget }

func (r raw) Alloc(size int) (core.Block, error) {
	b := r.b
	b.refused = false
	switch {
	case size == 0:
		return core.Block{}, nil
	case size < 0:
		return core.Block{}, fmt.Errorf("%w: %v: size %d is negative", core.ErrInvalid, b.info.Place, size)
	case int64(size) > b.limit:
		return core.Block{}, b.tooLarge(size)
	case int64(size) > b.limit-b.reserved:
		return core.Block{}, core.ErrOutOfMemory
	}
	block, err := b.device.Alloc(size)
	if err != nil {
		b.refused = errors.Is(err, core.ErrOutOfMemory)
		return core.Block{}, fault.Classify(b.info.Place, err)
	}
	if int64(block.Size) > b.limit-b.reserved {
		// The device rounded up, past the limit.
		return core.Block{}, errors.Join(core.ErrOutOfMemory, fault.Classify(b.info.Place, b.device.Free(block)))
	}
	b.blocks[block] = struct{}{}
	b.took(block.Size)
	return block, nil
}

func (r raw) Free(block core.Block) error {
	b := r.b
	if block == (core.Block{}) {
		return nil
	}
	if _, ours := b.blocks[block]; !ours {
		return fmt.Errorf("%w: %v: no block of %d bytes at %#x", core.ErrFreed, b.info.Place, block.Size, block.Addr)
	}
	if b.info.FreeWaits {
		b.freeOutside(block)
		return nil
	}
	if err := b.device.Free(block); err != nil {
		return fault.Classify(b.info.Place, err)
	}
	delete(b.blocks, block)
	b.returned(block.Size)
	return nil
}

func (raw) Flush() error { return nil }

func (b *budget) freeOutside(block core.Block) {
	delete(b.blocks, block)
	b.pending++
	b.freeing.Add(1)
	fault.Go(b.info.Place, func() error { return b.device.Free(block) }, func(err error) {
		b.desk.Post(func() { b.freed(block, err) })
		b.freeing.Done()
	})
}

func (b *budget) freed(block core.Block, err error) {
	if err == nil {
		b.returned(block.Size)
	} else {
		b.blocks[block], b.freeErr = struct{}{}, err // Close tries again
	}
	b.desk.Unsettle()
	if b.pending--; b.pending > 0 {
		return
	}
	for _, done := range b.flushers {
		done(b.freeErr)
	}
	b.flushers, b.freeErr = nil, nil
}

// pages is the core.Pager of a budget. The paged allocator keeps to the limit itself.
type pages struct {
	b     *budget
	pager devices.Pager
}

func (p pages) Commit(block core.Block) error {
	err := p.pager.Commit(block)
	if p.b.refused = errors.Is(err, core.ErrOutOfMemory); err == nil {
		p.b.took(block.Size)
		p.b.top = max(p.b.top, block.Addr+uintptr(block.Size))
	}
	return err
}

func (p pages) Decommit(block core.Block) error {
	err := p.pager.Decommit(block)
	if err == nil {
		p.b.returned(block.Size)
	}
	return err
}

// giveBackAll goes on whatever fails. It changes nothing in the budget, so it may run outside a turn.
func (b *budget) giveBackAll() error {
	b.freeing.Wait()
	var errs []error
	call := func(work func() error) { errs = append(errs, fault.Shield(b.info.Place, work)) }
	for block := range b.blocks {
		call(func() error { return b.device.Free(block) })
	}
	if pager, ok := b.device.(devices.Pager); ok && b.region.Size > 0 {
		call(func() error { return pager.Release(b.region) })
	}
	return errors.Join(errs...)
}

// closed accounts for giveBackAll.
func (b *budget) closed() {
	if b.reserved > 0 {
		b.calls += int64(max(len(b.blocks), 1))
	}
	b.reserved, b.blocks, b.paged = 0, nil, nil
}

func (b *budget) tooLarge(size int) error {
	return fmt.Errorf("%w: %v: %d bytes asked, and the limit is %d", core.ErrTooLarge, b.info.Place, size, b.limit)
}
