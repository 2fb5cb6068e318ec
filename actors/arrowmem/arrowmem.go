// Package arrowmem puts Apache Arrow's buffers under a device's budget. Its Allocator satisfies Arrow's
// memory.Allocator, without importing Arrow.
//
// Pass it to the builders and readers whose results you Release. Never install it as memory.DefaultAllocator: parts of
// Arrow leave the default allocator's buffers to the garbage collector, and those buffers would leak.
//
// Arrow frees a few buffers, such as Parquet's bloom filters, only after a collection. The allocator forces one when its buffers hold up
// a Close or a request.
//
// A string or []byte read from an array points into the array's memory, and dies with it. Clone what you keep.
package arrowmem

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/shell"
)

const (
	arrowAlignment = 64
	patience       = 10 * time.Second // how long each request of New's allocator waits for room
)

// Allocator gives Arrow zeroed, 64-byte aligned memory, tagged "arrow". It is safe for any number of goroutines.
//
// Arrow's interface has no error, so when a request fails it panics with that error. Arrow allocates on goroutines of its own
// too, where no caller can recover: give each job a claim, and use NewWaiting. A nil or zero Allocator panics with core.ErrInvalid.
type Allocator struct {
	dev  *actors.Device
	most int64           // that dev could lend with nothing else out
	ctx  context.Context // ends the waits of NewWaiting's allocator; nil in New's
	lent handle.BySlice  // Arrow gives back only a slice, so this finds the slice's handle

	called, looking atomic.Bool // see garbage.go
	freed           atomic.Int64
}

// New makes an allocator, which needs no closing. A request waits up to 10 s for room and then panics with core.ErrOutOfMemory;
// one that can never fit panics at once, with core.ErrTooLarge.
//
// New gives core.ErrNotHost for memory that the CPU cannot address, and core.ErrInvalid for a nil or zero device.
func New(dev *actors.Device) (*Allocator, error) {
	device, err := (*shell.Front)(dev).Backend()
	if err != nil {
		return nil, err
	}
	if config := device.Config(); !config.Host {
		return nil, fmt.Errorf("%w: %v: Arrow needs memory that the CPU can address", core.ErrNotHost, config.Place)
	}
	return &Allocator{dev: dev, most: device.Terms().Limit}, nil
}

// NewWaiting is New for an allocator that waits for room until ctx ends. Arrow holds buffers while it asks for more, so jobs
// that share a budget could deadlock: dev should be a claim.
func NewWaiting(ctx context.Context, dev *actors.Device) (*Allocator, error) {
	if ctx == nil {
		return nil, fmt.Errorf("%w: the context is nil", core.ErrInvalid)
	}
	a, err := New(dev)
	if err != nil {
		return nil, err
	}
	a.ctx = ctx
	return a, nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (a *Allocator) mustBeMade() {
	if a == nil || a.dev == nil {
		panic(fmt.Errorf("%w: the Allocator is nil or zero; use New", core.ErrInvalid))
	}
}

type request func(ctx context.Context, wait bool) (actors.Buffer, error)

// ask makes a request for memory. One that is too large may fit once Arrow's garbage has gone.
func (a *Allocator) ask(size int, request request) (actors.Buffer, error) {
	const mostTries = 8 // other goroutines may go on freeing for ever
	buffer, err := a.await(request)
	for try := 0; try < mostTries && errors.Is(err, core.ErrTooLarge) && int64(size) <= a.most && a.collect(); try++ {
		buffer, err = a.await(request)
	}
	return buffer, err
}

// await lets a request wait as long as this allocator may. New's allocator first tries without waiting, so that only a request that
// finds no room pays for a timer.
func (a *Allocator) await(request request) (actors.Buffer, error) {
	if a.ctx != nil {
		return request(a.ctx, true)
	}
	buffer, err := request(context.Background(), false)
	if !errors.Is(err, core.ErrOutOfMemory) {
		return buffer, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return request(ctx, true)
}

// Allocate returns size bytes, for the caller to Free.
func (a *Allocator) Allocate(size int) []byte {
	a.mustBeMade()
	defer a.noteCall()
	opts := []actors.AllocOption{actors.Zeroed(), actors.AlignedTo(arrowAlignment), actors.Tagged("arrow"), actors.Growable(0)}
	buffer := must(a.ask(size, func(ctx context.Context, wait bool) (actors.Buffer, error) {
		if wait {
			return a.dev.Alloc(ctx, size, opts...)
		}
		return a.dev.TryAlloc(size, opts...)
	}))
	return must(a.lent.Keep(handle.Ref(buffer)))
}

// Reallocate returns size bytes that begin as p does and are zero after it, and takes p back. It stays in place where it can, as
// actors.Buffer.Resize does. If it panics, p is still the caller's. Shrinking never panics.
func (a *Allocator) Reallocate(size int, p []byte) []byte {
	a.mustBeMade()
	defer a.noteCall()
	buffer, ours := a.lent.Take(p)
	if !ours {
		moved := a.Allocate(size)
		copy(moved, p)
		return moved
	}
	resized, err := a.ask(size, func(ctx context.Context, wait bool) (actors.Buffer, error) {
		ref, err := buffer.Resize(ctx, handle.Resizing{Size: size, Wait: wait})
		return actors.Buffer(ref), err
	})
	// A Resize that fails returns the old handle. Keep it before the panic, so that the caller can still Free p.
	bytes := must(a.lent.Keep(handle.Ref(resized)))
	if err != nil {
		panic(err)
	}
	// Resize has zeroed what it added. But the caller may have shortened p, and the old bytes after p's end must be zero too.
	clear(bytes[min(len(p), size):min(buffer.Size(), size)])
	return bytes
}

// Free takes back a slice from Allocate or Reallocate, however much it was shortened, and ignores any other. It works in a
// finalizer, and after the device's Close has given up.
func (a *Allocator) Free(p []byte) {
	if a != nil {
		a.lent.Free(p)
		a.freed.Add(1)
		a.called.Store(true)
	}
}
