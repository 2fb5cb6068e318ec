package bufferio

import (
	"slices"
	"sync/atomic"
)

// The bytes of a device that the CPU cannot address, such as a disk, pass through a bounce buffer on the Go heap, outside any budget.
//
// The problem: a large bounce buffer saves round trips to a card or another node. But a ReadFrom or WriteTo keeps its buffer for as long
// as its client is slow, and a thousand slow clients must not hold a thousand large ones.
//
// The rule: only a few calls at a time have a large buffer. The others have one of io.Copy's size, and never wait for more.

const (
	smallBounce, largeBounce = 32 << 10, 1 << 20
	mostLargeBounces         = 8
)

// largeBounces counts the calls in this process that have a large buffer.
var largeBounces atomic.Int32

// A bounce is the buffer of one call, which must release it.
type bounce struct {
	bytes   []byte
	isLarge bool
}

// upTo returns a slice of size bytes, or of as many as the call may have.
func (b *bounce) upTo(size int64) []byte {
	if count := largeBounces.Load(); size > smallBounce && !b.isLarge && count < mostLargeBounces {
		b.isLarge = largeBounces.CompareAndSwap(count, count+1)
	}
	size = min(size, largeBounce)
	if !b.isLarge {
		size = min(size, smallBounce)
	}
	b.bytes = slices.Grow(b.bytes[:0], int(size))
	return b.bytes[:size]
}

func (b *bounce) release() {
	if b.isLarge {
		largeBounces.Add(-1)
	}
}
