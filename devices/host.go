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

type host struct {
	info   Info
	mapped map[core.Block]struct{}
}

// Host returns ordinary memory, mapped from the system and unknown to the garbage collector and the race detector.
// Blocks are 64-byte aligned. Its capacity is the machine's RAM, or the cgroup's limit if that is lower.
func Host(opts ...Option) Device {
	return &host{info: describe("host", hostCapacity(), hostAlignment, opts), mapped: map[core.Block]struct{}{}}
}

func (h *host) Info() Info  { return h.info }
func (*host) PageSize() int { return os.Getpagesize() }

func (h *host) Alloc(size int) (core.Block, error) {
	size, err := sizes.Round(h.info.Place, h.info.Capacity, size, h.PageSize())
	if size == 0 {
		return core.Block{}, err
	}
	b, err := h.Reserve(size)
	if err != nil {
		return core.Block{}, err
	}
	if err := h.Commit(b); err != nil {
		return core.Block{}, errors.Join(err, h.Release(b))
	}
	return b, nil
}

func (h *host) Free(b core.Block) error { return h.Release(b) }

func (h *host) Reserve(size int) (core.Block, error) {
	addr, err := reservePages(size)
	if err != nil {
		return core.Block{}, h.failed(core.ErrOutOfMemory, "reserve", size, err)
	}
	b := core.Block{Addr: addr, Size: size}
	h.mapped[b] = struct{}{}
	return b, nil
}

func (h *host) Release(b core.Block) error {
	if _, ours := h.mapped[b]; !ours {
		return h.info.notOurs(b)
	}
	if err := releasePages(b); err != nil {
		return h.failed(core.ErrDevice, "release", b.Size, err)
	}
	delete(h.mapped, b)
	return nil
}

func (h *host) Commit(b core.Block) error {
	return h.failed(core.ErrOutOfMemory, "commit", b.Size, commitPages(b))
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

// CommitsZeros tells the actor that it need not clear a page that is fresh from the kernel.
func (*host) CommitsZeros() {}
