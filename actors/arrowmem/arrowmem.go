// Package arrowmem puts Apache Arrow's buffers under a device's budget. Its Allocator satisfies Arrow's
// memory.Allocator, without importing Arrow.
//
// Pass it to the builders and readers whose results you Release. Never install it as memory.DefaultAllocator: parts of
// Arrow leave what they get from that to the garbage collector, and those buffers would leak.
//
// A string or []byte read from an array points into the array's memory, and dies with it. Clone what you keep.
package arrowmem

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"unsafe"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/front"
)

const arrowAlignment = 64

// Allocator gives Arrow zeroed, 64-byte aligned memory, tagged "arrow". It is safe for any number of goroutines.
//
// Arrow's interface has no error, so when a request fails it panics with that error. Arrow allocates on goroutines of its own
// too, where no caller can recover: give each job a claim, and use NewWaiting.
type Allocator struct {
	alloc func(size int, opts ...actors.AllocOption) (actors.Buffer, error)

	mu      sync.Mutex // Arrow gives back a slice, and this finds its handle
	buffers map[uintptr]actors.Buffer
}

// New makes an allocator that never waits for room, and needs no closing. It gives core.ErrNotHost for memory that the CPU cannot address.
func New(dev *actors.Device) (*Allocator, error) {
	if dev == nil {
		return nil, fmt.Errorf("%w: the device is nil", core.ErrInvalid)
	}
	if config := (*front.Device)(dev).Backend().Config(); !config.Host {
		return nil, fmt.Errorf("%w: %v: Arrow needs memory that the CPU can address", core.ErrNotHost, config.Place)
	}
	return &Allocator{alloc: dev.TryAlloc, buffers: map[uintptr]actors.Buffer{}}, nil
}

// NewWaiting is New for an allocator that waits for room until ctx ends. Arrow holds buffers while it asks for more, so dev
// should be a claim.
func NewWaiting(ctx context.Context, dev *actors.Device) (*Allocator, error) {
	a, err := New(dev)
	if err != nil {
		return nil, err
	}
	a.alloc = func(size int, opts ...actors.AllocOption) (actors.Buffer, error) {
		return dev.Alloc(ctx, size, opts...)
	}
	return a, nil
}

func addressOf(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

func must(p []byte, err error) []byte {
	if err != nil {
		panic(err)
	}
	return p
}

// Allocate returns size bytes, for the caller to Free.
func (a *Allocator) Allocate(size int) []byte { return must(a.allocate(size)) }

func (a *Allocator) allocate(size int) ([]byte, error) {
	buffer, err := a.alloc(size, actors.Zeroed(), actors.AlignedTo(arrowAlignment), actors.Tagged("arrow"))
	if err != nil {
		return nil, err
	}
	p, err := buffer.Bytes()
	if err != nil || size == 0 {
		return p, errors.Join(err, buffer.Free())
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.buffers[addressOf(p)] = buffer
	return p, nil
}

// Reallocate returns size bytes that begin as p does and are zero after it, and takes p back. If it panics, p is still the
// caller's. Shrinking never panics.
func (a *Allocator) Reallocate(size int, p []byte) []byte {
	a.mu.Lock()
	buffer := a.buffers[addressOf(p)]
	a.mu.Unlock()
	fits := 0 <= size && size <= buffer.Size() && buffer.Size() > 0
	if !fits || size < buffer.Size()/2 {
		moved, err := a.allocate(size)
		if err == nil || !fits {
			copy(must(moved, err), p)
			a.Free(p)
			return moved
		}
	}
	resized := must(buffer.Bytes())[:size:size]
	clear(resized[min(len(p), size):])
	return resized
}

// Free takes back a slice from Allocate or Reallocate, however much it was shortened, and ignores any other. It works in a
// finalizer, and after the device's Close has given up.
func (a *Allocator) Free(p []byte) {
	a.mu.Lock()
	buffer, ours := a.buffers[addressOf(p)]
	delete(a.buffers, addressOf(p))
	a.mu.Unlock()
	if ours {
		_ = buffer.Free() // the handle is live; and a panic in a finalizer would end the program
	}
}
