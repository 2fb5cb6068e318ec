// Package core holds allot's allocators, and the places, statistics and errors that all its packages share.
//
// An allocator here is a plain state machine: it has no goroutine, lock, clock or system call, and it never touches
// the memory that it manages. Use one from one goroutine at a time, or give it to a device actor with
// actors.WithAllocator.
package core

import "strconv"

// Place says where memory lives: host:0, heap:0, sim:0, cuda:1, pinned:0.
type Place struct {
	_     struct{}
	Kind  string
	Index int
	Node  string // the address of another machine; empty for this one
}

// String gives "kind:index", followed by "@node" for another machine.
func (p Place) String() string {
	text := p.Kind + ":" + strconv.Itoa(p.Index)
	if p.Node != "" {
		text += "@" + p.Node
	}
	return text
}

// Block is a range of addresses. Size can exceed what was asked for.
type Block struct {
	_    struct{}
	Addr uintptr
	Size int
}

func (b Block) end() uintptr { return b.Addr + uintptr(b.Size) }

// Allocator hands out blocks to one goroutine at a time. No method blocks, unless the layer below does.
type Allocator interface {
	// Alloc returns a block that the caller must Free. Size 0 gives the zero Block, a negative size ErrInvalid, and
	// a lack of room ErrOutOfMemory.
	Alloc(size int) (Block, error)
	// Free takes back a block exactly as Alloc returned it. The zero Block is ignored; any other is ErrFreed.
	Free(Block) error
	// Flush gives everything idle to the layer below, then flushes that.
	Flush() error
}

// Stats is the state of one device. Sizes are in bytes.
type Stats struct {
	_ struct{}
	// Allocated sums sizes as requested, each live block once. A pool's blocks count while it has them, and a freed
	// block counts until the copies and stream work that use it have ended.
	Allocated, PeakAllocated int64
	// Reserved is held from the system or driver, cache included. It is never above Limit.
	Reserved, PeakReserved int64
	Limit                  int64
	// Buffers counts live blocks, and Waiters parked requests.
	Buffers, Waiters int
	// DriverCalls counts the calls that got or returned memory.
	DriverCalls int64
}
