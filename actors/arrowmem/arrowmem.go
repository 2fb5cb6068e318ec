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
	"fmt"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/shell"
)

const arrowAlignment = 64

// Allocator gives Arrow zeroed, 64-byte aligned memory, tagged "arrow". It is safe for any number of goroutines.
//
// Arrow's interface has no error, so when a request fails it panics with that error. Arrow allocates on goroutines of its own
// too, where no caller can recover: give each job a claim, and use NewWaiting.
type Allocator struct {
	dev  *actors.Device
	ctx  context.Context // ends a wait
	wait bool

	lent handle.BySlice
}

// New makes an allocator that never waits for room, and needs no closing. It gives core.ErrNotHost for memory that the CPU cannot address.
func New(dev *actors.Device) (*Allocator, error) {
	if dev == nil {
		return nil, fmt.Errorf("%w: the device is nil", core.ErrInvalid)
	}
	if config := (*shell.Front)(dev).Backend().Config(); !config.Host {
		return nil, fmt.Errorf("%w: %v: Arrow needs memory that the CPU can address", core.ErrNotHost, config.Place)
	}
	return &Allocator{dev: dev, ctx: context.Background()}, nil
}

// NewWaiting is New for an allocator that waits for room until ctx ends. Arrow holds buffers while it asks for more, so dev
// should be a claim.
func NewWaiting(ctx context.Context, dev *actors.Device) (*Allocator, error) {
	a, err := New(dev)
	if err != nil {
		return nil, err
	}
	a.ctx, a.wait = ctx, true
	return a, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Allocate returns size bytes, for the caller to Free.
func (a *Allocator) Allocate(size int) []byte {
	opts := []actors.AllocOption{actors.Zeroed(), actors.AlignedTo(arrowAlignment), actors.Tagged("arrow")}
	var buffer actors.Buffer
	if a.wait {
		buffer = must(a.dev.Alloc(a.ctx, size, opts...))
	} else {
		buffer = must(a.dev.TryAlloc(size, opts...))
	}
	return must(a.lent.Keep(handle.Ref(buffer)))
}

// Reallocate returns size bytes that begin as p does and are zero after it, and takes p back. It stays in place where it can, as
// actors.Buffer.Resize does. If it panics, p is still the caller's. Shrinking never panics.
func (a *Allocator) Reallocate(size int, p []byte) []byte {
	buffer, ours := a.lent.Take(p)
	if !ours {
		moved := a.Allocate(size)
		copy(moved, p)
		return moved
	}
	resized, err := buffer.Resize(a.ctx, handle.Resizing{Size: size, Wait: a.wait})
	p, kept := must(a.lent.Keep(resized)), len(p)
	must(p, err)
	clear(p[min(kept, size):min(buffer.Size(), size)])
	return p
}

// Free takes back a slice from Allocate or Reallocate, however much it was shortened, and ignores any other. It works in a
// finalizer, and after the device's Close has given up.
func (a *Allocator) Free(p []byte) { a.lent.Free(p) }
