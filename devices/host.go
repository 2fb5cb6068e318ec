package devices

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices/internal/sizes"
)

// A cache line, and what AVX-512 and Arrow ask for.
const hostAlignment = 64

const hugePage = 2 << 20

type host struct {
	info   Info
	page   int
	mapped map[core.Block]*mapping
}

// A mapping is reserved addresses, from a multiple of the page size.
type mapping struct {
	core.Block
	whole    core.Block // as the system gave it
	writable []bool     // by part; see commit
}

func reserveMapping(size, page int) (*mapping, error) {
	padded := size + page - os.Getpagesize()
	addr, err := reservePages(padded, page == hugePage)
	return &mapping{Block: core.Block{Addr: addr + -addr&uintptr(page-1), Size: size}, whole: core.Block{Addr: addr, Size: padded}}, err
}

// Host returns ordinary memory, mapped from the system and unknown to the garbage collector and the race detector.
// Blocks are 64-byte aligned. Its capacity is the machine's RAM, or the cgroup's limit if that is lower.
func Host(opts ...Option) Device {
	h := &host{info: describe("host", hostCapacity(), hostAlignment, opts), page: os.Getpagesize(), mapped: map[core.Block]*mapping{}}
	if settingsOf(opts).hugePages {
		h.page = max(h.page, hugePage)
	}
	return h
}

func (h *host) Info() Info    { return h.info }
func (h *host) PageSize() int { return h.page }

func (h *host) Alloc(size int) (core.Block, error) {
	size, err := sizes.Round(h.info.Place, h.info.Capacity, size, h.PageSize())
	if size == 0 {
		return core.Block{}, err
	}
	b, err := h.Reserve(size)
	if err != nil {
		return core.Block{}, err
	}
	if err := h.failed(core.ErrOutOfMemory, "commit", size, h.mapped[b].commit(b)); err != nil {
		return core.Block{}, errors.Join(err, h.Release(b))
	}
	return b, nil
}

func (h *host) Free(b core.Block) error { return h.Release(b) }

func (h *host) Reserve(size int) (core.Block, error) {
	m, err := reserveMapping(size, h.page)
	if err != nil {
		return core.Block{}, h.failed(core.ErrOutOfMemory, "reserve", size, err)
	}
	h.mapped[m.Block] = m
	return m.Block, nil
}

func (h *host) Release(b core.Block) error {
	if h.mapped[b] == nil {
		return h.info.notOurs(b)
	}
	if err := releasePages(h.mapped[b].whole); err != nil {
		return h.failed(core.ErrDevice, "release", b.Size, err)
	}
	delete(h.mapped, b)
	return nil
}

func (h *host) Commit(b core.Block) error {
	for _, m := range h.mapped { // a paged device has few
		if b.Addr-m.Addr < uintptr(m.Size) {
			return h.failed(core.ErrOutOfMemory, "commit", b.Size, m.commit(b))
		}
	}
	return fmt.Errorf("%w: %v: %d bytes at %#x are not reserved", core.ErrInvalid, h.info.Place, b.Size, b.Addr)
}

func (h *host) Decommit(b core.Block) error {
	return h.failed(core.ErrDevice, "decommit", b.Size, decommitPages(b))
}

func (h *host) failed(kind error, action string, size int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %v: cannot %s %d bytes: %w", kind, h.info.Place, action, size, err)
}

// pointerTo is sound because mapped memory is outside the Go heap, and never moves.
func pointerTo(addr uintptr) unsafe.Pointer { return *(*unsafe.Pointer)(unsafe.Pointer(&addr)) }

func (*host) Bytes(addr uintptr, size int) []byte {
	return unsafe.Slice((*byte)(pointerTo(addr)), size)
}

func (h *host) ReadAt(p []byte, addr uintptr) error {
	copy(p, h.Bytes(addr, len(p)))
	return nil
}

func (h *host) WriteAt(p []byte, addr uintptr) error {
	copy(h.Bytes(addr, len(p)), p)
	return nil
}

func (h *host) Close() (err error) {
	for b := range h.mapped {
		err = errors.Join(err, h.Release(b))
	}
	return err
}

// GivesZeros tells the actor that it need not clear a page that is fresh from the kernel.
func (*host) GivesZeros() {}
