// Package cuda gives the memory of NVIDIA's GPUs, and page-locked host memory. It loads the driver at run time, so it
// needs no cgo and no CUDA toolkit.
package cuda

import (
	"errors"
	"slices"
	"unsafe"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

// ErrUnavailable means that this process cannot have the card: there is no driver or no such card, the card is busy, or the driver
// is not ready. The text says which.
var ErrUnavailable = errors.New("allot: CUDA is unavailable")

// Option configures Open or Pinned.
type Option struct {
	library       string
	withoutPaging bool
}

// WithLibrary loads the driver from a path. The default is libcuda.so.1, or nvcuda.dll on Windows.
func WithLibrary(path string) Option { return Option{library: path} }

// WithoutPaging has Open give memory in cuMemAlloc chunks, which peer access, CUDA IPC and RDMA libraries expect. Paged memory is
// open to none of those. Chunks waste more: one live buffer keeps its whole chunk.
func WithoutPaging() Option { return Option{withoutPaging: true} }

// Open returns the memory of a card, on its primary context, which CUDA's runtime and its libraries share. The caller
// must Close it, or give it to actors.SpawnDevice. It blocks while the driver starts, and gives ErrUnavailable,
// core.ErrInvalid for a negative index, or core.ErrDevice.
func Open(index int, opts ...Option) (devices.Device, error) {
	c, err := openContext(core.Place{Kind: "cuda", Index: index}, opts)
	if err != nil {
		return nil, err
	}
	device, err := openCard(c, slices.ContainsFunc(opts, func(opt Option) bool { return opt.withoutPaging }))
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return device, nil
}

func openCard(c *context, withoutPaging bool) (devices.Device, error) {
	var capacity uintptr
	if err := c.do(cuDeviceTotalMem, uintptr(unsafe.Pointer(&capacity)), c.ordinal); err != nil {
		return nil, err
	}
	plain := newCard(c, int64(capacity))
	if withoutPaging {
		return plain, nil
	}
	if paged := withPages(plain); paged != nil {
		return paged, c.failed()
	}
	return plain, c.failed()
}

// Pinned returns page-locked host memory, which has Bytes and which every card copies at full speed. It holds the primary
// context of the card with this index. It is otherwise as Open.
func Pinned(index int, opts ...Option) (devices.Device, error) {
	c, err := openContext(core.Place{Kind: "pinned", Index: index}, opts)
	if err != nil {
		return nil, err
	}
	return newPinned(c), nil
}
