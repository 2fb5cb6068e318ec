package cuda

import (
	"errors"
	"unsafe"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/internal/sizes"
)

// pinned is page-locked host memory. It has no pages, so it gets core.Growing, which never merges chunks: the driver
// refuses a copy that spans two.
type pinned struct {
	*context
	info devices.Info
}

func newPinned(c *context) *pinned {
	info := devices.Host().Info()
	info.Place, info.FreeWaits = c.place, true
	return &pinned{c, info}
}

// pin gets page-locked memory that every context can use.
func (c *context) pin(size int) (addr uintptr, err error) {
	const portable = 1
	err = c.do(cuMemHostAlloc, uintptr(unsafe.Pointer(&addr)), uintptr(size), portable)
	return addr, err
}

func (p *pinned) Info() devices.Info { return p.info }

func (p *pinned) Alloc(size int) (b core.Block, err error) {
	b.Size, err = sizes.Round(p.info.Place, p.info.Capacity, size, p.info.Alignment)
	if b.Size == 0 {
		return core.Block{}, err
	}
	b.Addr, err = p.pin(b.Size)
	if err != nil {
		return core.Block{}, err
	}
	return b, nil
}

func (p *pinned) Free(b core.Block) error {
	if b == (core.Block{}) {
		return nil
	}
	return p.undo(cuMemFreeHost, b.Addr)
}

// bytesAt is sound because pinned memory is outside the Go heap, and never moves.
func bytesAt(addr uintptr, size int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), size)
}

func (*pinned) Bytes(addr uintptr, size int) []byte { return bytesAt(addr, size) }

func (*pinned) ReadAt(p []byte, addr uintptr) error {
	copy(p, bytesAt(addr, len(p)))
	return nil
}

func (*pinned) WriteAt(p []byte, addr uintptr) error {
	copy(bytesAt(addr, len(p)), p)
	return nil
}

func (p *pinned) CopyFrom(dstAddr uintptr, src devices.Device, srcAddr uintptr, size int) error {
	from := cardOf(src)
	if from == nil || from.library != p.library {
		return errors.ErrUnsupported
	}
	return from.lanes.run(cuMemcpyDtoHAsync, dstAddr, srcAddr, size)
}
