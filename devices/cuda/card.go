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
	*context
	info  devices.Info
	lanes lanes
}

func newCard(c *context, capacity int64) *card {
	return &card{
		context: c,
		info:    devices.Info{Place: c.place, Capacity: capacity, Alignment: cardAlignment, FreeWaits: true},
		lanes:   newLanes(c),
	}
}

// cardOf gives the card that d is, or nil.
func cardOf(d devices.Device) *card {
	switch d := d.(type) {
	case *card:
		return d
	case *pagedCard:
		return d.card
	}
	return nil
}

func (c *card) Info() devices.Info { return c.info }

func (c *card) Alloc(size int) (b core.Block, err error) {
	b.Size, err = sizes.Round(c.info.Place, c.info.Capacity, size, cardAlignment)
	if b.Size == 0 {
		return core.Block{}, err
	}
	if err := c.do(cuMemAlloc, uintptr(unsafe.Pointer(&b.Addr)), uintptr(b.Size)); err != nil {
		return core.Block{}, err
	}
	return b, nil
}

func (c *card) Free(b core.Block) error {
	if b == (core.Block{}) {
		return nil
	}
	return c.undo(cuMemFree, b.Addr)
}

func (c *card) Close() error { return errors.Join(c.lanes.close(), c.context.Close()) }
