package cuda

import (
	"errors"
	"unsafe"

	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/internal/direct"
)

// pinned is page-locked host memory. It is no devices.Pager, so it gets core.Growing, which never merges chunks. That matters,
// because the driver refuses a copy that spans two of its allocations.
type pinned struct {
	chunks
	direct.Memory
}

func newPinned(c *context) *pinned {
	info := devices.Host().Info()
	info.Place, info.FreeWaits = c.place, true
	return &pinned{chunks: chunks{context: c, info: info, get: c.pin, put: cuMemFreeHost}}
}

// pin gets page-locked memory that every context can use.
func (c *context) pin(size int) (addr uintptr, err error) {
	const portable = 1
	err = c.do(cuMemHostAlloc, uintptr(unsafe.Pointer(&addr)), uintptr(size), portable)
	return addr, err
}

func (p *pinned) CopyFrom(dstAddr uintptr, src devices.Device, srcAddr uintptr, size int) error {
	from := p.cardOf(src)
	if from == nil {
		return errors.ErrUnsupported
	}
	return from.lanes.run(cuMemcpyDtoHAsync, dstAddr, srcAddr, size)
}
