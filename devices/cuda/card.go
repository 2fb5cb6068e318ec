package cuda

import (
	"errors"
	"unsafe"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/internal/sizes"
)

// What cuMemAlloc promises, and kernels expect.
const cardAlignment = 256

// card is a GPU's memory, by plain cuMemAlloc.
type card struct {
	chunks
	lanes *lanes
}

func newCard(c *context, capacity int64) *card {
	info := devices.Info{Place: c.place, Capacity: capacity, Alignment: cardAlignment, FreeWaits: true}
	return &card{chunks{context: c, info: info, get: c.allocOnCard, put: cuMemFree}, newLanes(c)}
}

func (c *context) allocOnCard(size int) (addr uintptr, err error) {
	err = c.do(cuMemAlloc, uintptr(unsafe.Pointer(&addr)), uintptr(size))
	return addr, err
}

// Available tells the actor how many bytes the card has free now, which other processes change too. Any goroutine may call it.
func (c *card) Available() (free int64, err error) {
	err = c.bound(func() error {
		free, err = c.freeBytes()
		return err
	})
	return free, err
}

// freeBytes needs the context bound. It gives 0 with an error.
func (c *context) freeBytes() (int64, error) {
	var free, total uintptr
	err := c.call(cuMemGetInfo, uintptr(unsafe.Pointer(&free)), uintptr(unsafe.Pointer(&total)))
	return int64(free), err
}

// cardOf returns the card that d is. It returns nil for any other device, and for a card of another driver library, whose
// addresses and handles mean nothing to this one.
func (c *context) cardOf(d devices.Device) *card {
	if paged, isPaged := d.(*pagedCard); isPaged {
		d = paged.card
	}
	if other, isCard := d.(*card); isCard && other.library == c.library {
		return other
	}
	return nil
}

func (c *card) Close() error { return errors.Join(c.lanes.close(), c.context.Close()) }

// chunks is what a card and pinned memory share: each block is one allocation of the driver.
type chunks struct {
	*context
	info devices.Info
	get  func(size int) (addr uintptr, _ error)
	put  function // frees what get returned
}

func (c *chunks) Info() devices.Info { return c.info }

func (c *chunks) Alloc(size int) (b core.Block, err error) {
	b.Size, err = sizes.Round(c.info.Place, c.info.Capacity, size, c.info.Alignment)
	if b.Size == 0 {
		return core.Block{}, err
	}
	b.Addr, err = c.get(b.Size)
	if err != nil {
		return core.Block{}, err
	}
	return b, nil
}

func (c *chunks) Free(b core.Block) error {
	if b == (core.Block{}) {
		return nil
	}
	return c.undo(c.put, b.Addr)
}
