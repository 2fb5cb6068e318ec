package arrowmem

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/shell"
)

// This file has the collector give back the buffers that Arrow leaves to it.
//
// The problem: Arrow frees some buffers, such as Parquet's bloom filters, only in a cleanup. They are outside the Go heap, so nothing
// tells the collector to run, and a Close or a waiter could wait for them for ever.
//
// The rule: while an allocator has buffers out, it looks from time to time. If Arrow has not called it since the last look, and somebody
// waits for room or for a Close, it forces a collection. Only Arrow's own cleanups free anything, so nothing is freed while in use.

const (
	firstLook, longestLook = 10 * time.Millisecond, time.Second
	// Buffers that are in use, or have leaked, may hold somebody up for long. Collections that free none come ever more seldom.
	longestInVain = time.Minute
	// After a collection, no allocator's look forces another for this many times as long as that took.
	restFactor = 9
)

// restUntil is in Unix nanoseconds.
var restUntil atomic.Int64

// noteCall is for the end of each call that lends or frees.
func (a *Allocator) noteCall() {
	a.called.Store(true)
	if !a.looking.Load() && a.looking.CompareAndSwap(false, true) {
		a.lookAfter(firstLook)
	}
}

func (a *Allocator) lookAfter(pause time.Duration) {
	time.AfterFunc(pause, func() {
		if a.lent.Len() == 0 {
			a.looking.Store(false)
			if a.lent.Len() > 0 { // it was lent just now, by a call that saw us looking
				a.noteCall()
			}
			return
		}
		if a.called.Swap(false) {
			a.lookAfter(firstLook)
			return
		}
		longest := longestLook
		if a.holdsUp() {
			collectUnlessResting()
			longest = longestInVain
		}
		a.lookAfter(min(2*pause, longest))
	})
}

// holdsUp reports whether a Close or a request may be waiting for the allocator's buffers.
func (a *Allocator) holdsUp() bool {
	empty, err := a.dev.TryAlloc(0)
	if err != nil {
		return errors.Is(err, core.ErrClosed)
	}
	_ = empty.Free() // it has no memory
	ctx, cancel := context.WithTimeout(context.Background(), longestLook)
	defer cancel()
	return (*shell.Front)(a.dev).IsShort(ctx)
}

func collectUnlessResting() {
	began, rest := time.Now(), restUntil.Load()
	// A rest that seems far longer was set on another clock, as in a test that uses testing/synctest.
	if left := time.Duration(rest - began.UnixNano()); left > 0 && left < time.Minute {
		return
	}
	if restUntil.CompareAndSwap(rest, began.Add(longestLook).UnixNano()) {
		runtime.GC()
		restUntil.Store(time.Now().Add(restFactor * time.Since(began)).UnixNano())
	}
}

// collect is for a request that would pass its claim's most. It reports whether Arrow's cleanups have freed anything.
func (a *Allocator) collect() bool {
	const rounds = 3 // a cleanup may make more garbage, and runs some time after its collection
	before := a.freed.Load()
	for i := 0; i < rounds && a.lent.Len() > 0 && a.freed.Load() == before; i++ {
		runtime.GC()
		time.Sleep(firstLook)
	}
	return a.freed.Load() != before
}
