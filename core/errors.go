package core

import (
	"errors"
	"fmt"
)

// Match these with errors.Is. The errors that wrap them give the place and the numbers.
var (
	// ErrOutOfMemory means none now: the device is full, or the pool is exhausted.
	ErrOutOfMemory = errors.New("allot: out of memory")
	// ErrTooLarge means that the request could never fit, so it never waits.
	ErrTooLarge = errors.New("allot: too large")
	// ErrInvalid means a bad size, range, alignment, configuration or state, or the zero Buffer.
	ErrInvalid = errors.New("allot: invalid")
	// ErrFreed means a stale, foreign or twice-freed handle or block.
	ErrFreed = errors.New("allot: freed or foreign")
	// ErrNotHost means that the CPU cannot address this memory.
	ErrNotHost = errors.New("allot: not host memory")
	// ErrClosed means that the device, pool, queue or stream is closing or closed.
	ErrClosed = errors.New("allot: closed")
	// ErrDevice means that the driver failed, a handler panicked, or the link to another node is lost.
	ErrDevice = errors.New("allot: device failure")
)

var (
	errNoAddressesAbove = fmt.Errorf("%w: the addresses above the block are taken", ErrTooLarge)
	errUnmade           = fmt.Errorf("%w: the allocator is a zero value, or was made with nil for the layer below", ErrInvalid)
)

// noRoom is an ErrOutOfMemory that formats its text only when asked. While requests wait, a full device retries after every free,
// and nobody reads those errors.
type noRoom struct {
	size int
	why  string
}

func (e noRoom) Error() string {
	return fmt.Sprintf("%v: %d bytes asked, %s", ErrOutOfMemory, e.size, e.why)
}

func (noRoom) Unwrap() error { return ErrOutOfMemory }

// refuseSize answers a size below 1: nil for 0, which goes with the zero Block.
func refuseSize(size int) error {
	if size == 0 {
		return nil
	}
	return fmt.Errorf("%w: size %d is negative", ErrInvalid, size)
}

// refuseBlock answers the free of a block that is not live: nil for the zero Block.
func refuseBlock(b Block) error {
	if b == (Block{}) {
		return nil
	}
	return fmt.Errorf("%w: no live block of %d bytes at %#x", ErrFreed, b.Size, b.Addr)
}

func isPowerOfTwo(n int) bool { return n > 0 && n&(n-1) == 0 }

func checkAlignment(alignment int) error {
	if !isPowerOfTwo(alignment) {
		return fmt.Errorf("%w: alignment %d is not a power of two", ErrInvalid, alignment)
	}
	return nil
}

func tooLargeToPad(size, alignment int) error {
	return fmt.Errorf("%w: %d bytes aligned to %d overflow an int", ErrTooLarge, size, alignment)
}
