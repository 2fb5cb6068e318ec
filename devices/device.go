// Package devices says where bytes live: in mapped host memory, on the Go heap, on a disk, or on a simulated GPU.
// Package devices/cuda adds real ones. Give a Device to actors.SpawnDevice, which then owns it.
//
// To add another kind of memory, implement Device. The other interfaces here are optional, and make it faster or
// tighter.
package devices

import (
	"fmt"

	"github.com/allot/allot/core"
)

// Device is a source of memory. It never gains a method.
//
// ReadAt and WriteAt are called concurrently, with each other and with the rest. Alloc, Free and Close are called one
// at a time, though not always on one goroutine or thread, unless Info.FreeWaits is set.
type Device interface {
	// Info is the same on every call.
	Info() Info
	// Alloc returns a block for the caller to Free, or core.ErrOutOfMemory when the device is full.
	Alloc(size int) (core.Block, error)
	// Free takes back a block exactly as Alloc returned it.
	Free(core.Block) error
	// ReadAt fills p from the memory at addr, and blocks until it has.
	ReadAt(p []byte, addr uintptr) error
	// WriteAt stores p at addr, and blocks until the data is there.
	WriteAt(p []byte, addr uintptr) error
	// Close releases the device. An actor calls it once, after it has given all memory back.
	Close() error
}

// Info describes a Device.
type Info struct {
	_         struct{}
	Place     core.Place
	Capacity  int64 // in bytes
	Alignment int   // of every block; a power of two
	// FreeWaits says that Free and Close can wait for running work, as a GPU's do. They then run outside the actor's
	// turns, and Free must be safe to call concurrently with the other methods.
	FreeWaits bool
}

// HostMemory is a Device that the CPU can address. Its buffers have Bytes.
type HostMemory interface {
	// Bytes returns the live memory at addr, with len and cap equal to size. It is called concurrently.
	Bytes(addr uintptr, size int) []byte
}

// Pager is a Device that can reserve addresses first and back them later. It gets core.Paged by default, with which a
// hole costs no memory. These methods are called one at a time, and must not wait for running work.
type Pager interface {
	core.Pager
	// PageSize is the unit of Commit and Decommit, a power of two.
	PageSize() int
	// Reserve sets aside whole pages of addresses, with no memory behind them, for the caller to Release.
	Reserve(size int) (core.Block, error)
	// Release gives up a reserved range, and any memory still committed in it.
	Release(core.Block) error
}

// Copier is a Device that can copy to itself without passing the bytes through ordinary host memory.
type Copier interface {
	// CopyFrom copies between ranges that do not overlap, and blocks until the data is there. It is called
	// concurrently. For a source that it cannot reach, it does nothing and returns errors.ErrUnsupported.
	CopyFrom(dstAddr uintptr, src Device, srcAddr uintptr, size int) error
}

// Zeroer is a Device that can clear memory faster than by WriteAt.
type Zeroer interface {
	// Zero clears a range, and blocks until it has. It is called concurrently.
	Zero(addr uintptr, size int) error
}

// Option configures a device of this package.
type Option struct {
	apply func(*settings)
}

type settings struct {
	index     int
	hugePages bool
}

// WithIndex sets the index in the device's Place, to tell devices of one kind apart. The default is 0.
func WithIndex(i int) Option {
	return Option{func(s *settings) { s.index = i }}
}

// WithHugePages makes Host's pages 2 MiB, and counted so, and asks Linux to back them with huge pages. Random access is faster, and
// each buffer can keep up to 4 MiB more from other use. Other devices ignore it.
func WithHugePages() Option { return Option{func(s *settings) { s.hugePages = true }} }

func settingsOf(opts []Option) (s settings) {
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&s)
		}
	}
	return s
}

func describe(kind string, capacity int64, alignment int, opts []Option) Info {
	return Info{Place: core.Place{Kind: kind, Index: settingsOf(opts).index}, Capacity: capacity, Alignment: alignment}
}

// notOurs answers the free of a block that the device does not have: nil for the zero Block.
func (info Info) notOurs(b core.Block) error {
	if b == (core.Block{}) {
		return nil
	}
	return fmt.Errorf("%w: %v has no block of %d bytes at %#x", core.ErrFreed, info.Place, b.Size, b.Addr)
}

// failed gives the error of a system call as one of core's kinds, or nil for nil.
func (info Info) failed(kind error, action string, size int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %v: cannot %s %d bytes: %w", kind, info.Place, action, size, err)
}
