package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
	"unsafe"

	"github.com/allot/allot/core"
)

// This file makes a card a devices.Pager, with the driver's virtual-memory calls.
//
// The problem: core.Paged may decommit any pages, whichever Commit backed them, but the driver cannot unmap part of an allocation.
//
// The rule: each page is an allocation of its own, named by a handle. A Commit that fails half way unmaps the pages that it mapped.
// If the driver refuses that too, they stay in handles, and serve the next Commit of their addresses.
//
// For example, with pages of 2 MiB, a Commit of 6 MiB creates and maps three handles. A Decommit of the middle page unmaps and
// releases only the second.

// pagedCard is a card that has pages.
type pagedCard struct {
	*card
	page    int
	handles map[uintptr]uintptr // by the address that they are mapped at
	orphans []uintptr           // handles that are neither mapped nor released; mapPage uses them before it creates any

	refusal refusal
}

// A refusal is the last commit for which the card had no memory.
type refusal struct {
	size int
	free int64 // the free bytes that the driver reported at that time
	at   time.Time
}

// location is a CUmemLocation.
type location struct{ kind, id int32 }

func (c *context) location() location {
	const onDevice = 1
	return location{onDevice, int32(c.ordinal)}
}

// allocationProperties is a CUmemAllocationProp.
type allocationProperties struct {
	kind, _  int32
	location location
	_        [2]uint64
}

func (c *context) pageProperties() *allocationProperties {
	const resident = 1
	return &allocationProperties{kind: resident, location: c.location()}
}

// access is a CUmemAccessDesc.
type access struct {
	location location
	flags    int32
}

// withPages gives nil if the card has no pages. A virtual GPU may say that it has, and then refuse any of the calls, so only a trial tells.
func withPages(plain *card) *pagedCard {
	c := &pagedCard{card: plain, handles: map[uintptr]uintptr{}}
	hasPages := c.tryOnePage()
	if !hasPages && len(c.handles) == 0 { // one stray error must not cost the card its pages
		hasPages = c.tryOnePage()
	}
	if !hasPages {
		_ = c.releaseOrphans() // what the driver will not take back goes with the context
		return nil
	}
	return c
}

// tryOnePage takes a page through its whole life, and reports whether the card allows that. A card that is only full does.
func (c *pagedCard) tryOnePage() bool {
	const virtualMemoryAttribute = 102
	var hasCalls int32
	if c.do(cuDeviceGetAttribute, uintptr(unsafe.Pointer(&hasCalls)), virtualMemoryAttribute, c.ordinal) != nil || hasCalls == 0 {
		return false
	}
	if c.do(cuMemGetAllocationGranularity, uintptr(unsafe.Pointer(&c.page)), uintptr(unsafe.Pointer(c.pageProperties())), 0) != nil {
		return false
	}
	b, err := c.Reserve(c.page)
	if err == nil {
		err = c.Commit(b)
		if c.Release(b) != nil {
			return false
		}
	}
	return err == nil || errors.Is(err, core.ErrOutOfMemory)
}

func (c *pagedCard) PageSize() int { return c.page }

func (c *pagedCard) Reserve(size int) (core.Block, error) {
	b := core.Block{Size: (size + c.page - 1) &^ (c.page - 1)}
	if err := c.do(cuMemAddressReserve, uintptr(unsafe.Pointer(&b.Addr)), uintptr(b.Size), uintptr(c.page), 0, 0); err != nil {
		return core.Block{}, err
	}
	return b, nil
}

func (c *pagedCard) Release(b core.Block) (err error) {
	for addr := range c.handles {
		if addr-b.Addr < uintptr(b.Size) {
			err = errors.Join(err, c.Decommit(core.Block{Addr: addr, Size: c.page}))
		}
	}
	return errors.Join(err, c.undo(cuMemAddressFree, b.Addr, uintptr(b.Size)))
}

func (c *pagedCard) Commit(b core.Block) error {
	return c.bound(func() error {
		if err := c.checkRoom(b.Size); err != nil {
			return err
		}
		err := c.mapPages(b)
		if errors.Is(err, core.ErrOutOfMemory) && b.Size > fewPages*c.page {
			free, _ := c.freeBytes() // 0 if the driver does not say
			c.refusal = refusal{b.Size, free, time.Now()}
		}
		return err
	})
}

// mapPages maps all the pages of a block, or none.
func (c *pagedCard) mapPages(b core.Block) error {
	var err error
	mapped := core.Block{Addr: b.Addr}
	for err == nil && mapped.Size < b.Size {
		if err = c.mapPage(b.Addr + uintptr(mapped.Size)); err == nil {
			mapped.Size += c.page
		}
	}
	if err == nil {
		const readWrite = 3
		err = c.call(cuMemSetAccess, b.Addr, uintptr(b.Size), uintptr(unsafe.Pointer(&access{c.location(), readWrite})), 1)
	}
	if err != nil && mapped.Size > 0 {
		err = errors.Join(err, c.unmap(mapped))
	}
	return err
}

// A refused commit of more than fewPages is remembered for trustRefusalFor. See checkRoom.
const fewPages, trustRefusalFor = 16, time.Second

// checkRoom refuses a commit at once if one no larger was refused a moment ago, and the card has no more free memory than it had
// then. A waiting request is retried on a timer, and would otherwise fill the card page by page each time, only to fail again. The
// driver's figure of free memory cannot decide alone: on an integrated GPU it leaves out the page cache, which could be reclaimed.
func (c *pagedCard) checkRoom(size int) error {
	last := c.refusal
	if size < last.size || time.Since(last.at) >= trustRefusalFor {
		return nil
	}
	if free, _ := c.freeBytes(); free <= last.free {
		return fmt.Errorf("%w: %v: %d bytes asked, and the card has %d free", core.ErrOutOfMemory, c.place, size, free)
	}
	return nil
}

func (c *pagedCard) mapPage(addr uintptr) error {
	if _, isLeftOver := c.handles[addr]; isLeftOver {
		return nil
	}
	var handle uintptr
	if last := len(c.orphans) - 1; last >= 0 {
		handle, c.orphans = c.orphans[last], c.orphans[:last]
	} else if err := c.call(cuMemCreate, uintptr(unsafe.Pointer(&handle)), uintptr(c.page), uintptr(unsafe.Pointer(c.pageProperties())), 0); err != nil {
		return err
	}
	if err := c.call(cuMemMap, addr, uintptr(c.page), 0, handle, 0); err != nil {
		c.release(handle)
		return err
	}
	c.handles[addr] = handle
	return nil
}

func (c *pagedCard) Decommit(b core.Block) error {
	return c.unlessFailed(c.bound(func() error { return c.unmap(b) }))
}

// unmap gives a block's pages back to the card.
func (c *pagedCard) unmap(b core.Block) error {
	handles, err := c.detach(b)
	for _, handle := range handles {
		c.release(handle)
	}
	return err
}

// detach unmaps a block, and gives its handles to the caller. After an error the block is as it was.
func (c *pagedCard) detach(b core.Block) (handles []uintptr, _ error) {
	if err := c.insist(cuMemUnmap, b.Addr, uintptr(b.Size)); err != nil {
		return nil, err
	}
	for offset := 0; offset < b.Size; offset += c.page {
		addr := b.Addr + uintptr(offset)
		handles = append(handles, c.handles[addr])
		delete(c.handles, addr)
	}
	return handles, nil
}

// Move is for the actor, which has core.Paged use it. It maps the same handles at other addresses, so none is released or created.
// After an error, from still has its pages. Otherwise it has none, and unless they have moved, they went back to the card.
func (c *pagedCard) Move(to uintptr, from core.Block) (moved bool, err error) {
	err = c.bound(func() error {
		handles, err := c.detach(from)
		if err != nil {
			return err
		}
		c.orphans = append(c.orphans, handles...)
		moved = c.mapPages(core.Block{Addr: to, Size: from.Size}) == nil // if the error lasts, the Commit that follows reports it
		_ = c.releaseOrphans()                                           // those that stay serve that Commit
		return nil
	})
	return moved, c.unlessFailed(err)
}

func (c *pagedCard) release(handle uintptr) {
	if c.insist(cuMemRelease, handle) != nil {
		c.orphans = append(c.orphans, handle)
	}
}

// releaseOrphans keeps only the orphans that the driver will not take back.
func (c *pagedCard) releaseOrphans() (err error) {
	c.orphans = slices.DeleteFunc(c.orphans, func(handle uintptr) bool {
		refusal := c.undo(cuMemRelease, handle)
		err = cmp.Or(err, refusal)
		return refusal == nil
	})
	return err
}

func (c *pagedCard) Close() error { return errors.Join(c.releaseOrphans(), c.card.Close()) }
