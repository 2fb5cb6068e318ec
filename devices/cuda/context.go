package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync/atomic"
	"unsafe"

	"github.com/allot/allot/core"
)

// This file is how every driver call is made.
//
// The problem: the driver keeps its current context for each thread, and a goroutine may change thread at any moment. Other libraries
// in the process use the same threads. And some errors, such as an illegal address, ruin a context for good.
//
// The rule: lock the thread, make our context current, call the driver, and restore what the thread had. Once the context has
// failed, which failure.go decides, cleaning up counts as done. The helpers are:
//
// 	call    one call, when the context is bound already
// 	twice   call, and once more if that fails
// 	insist  twice, for a clean-up
// 	do      call, with the context bound around it
// 	undo    insist, with the context bound around it
//
// For example, do(cuMemAlloc, ...) locks the thread, pushes the context, relaxes the capture mode, allocates, and then undoes the
// first three steps in reverse order.

// A context is one reference to a card's primary context. It is never reset: that would destroy other libraries' memory.
type context struct {
	*driver
	place           core.Place
	ordinal, handle uintptr
	closed          atomic.Bool
	health
}

func openContext(place core.Place, opts []Option) (*context, error) {
	if place.Index < 0 || place.Index > math.MaxInt32 {
		return nil, fmt.Errorf("%w: %d is no index of a card", core.ErrInvalid, place.Index)
	}
	path := defaultLibrary
	for _, opt := range opts {
		path = cmp.Or(opt.library, path)
	}
	d, err := loadDriver(path)
	if err != nil {
		return nil, err
	}
	c := &context{driver: d, place: place}
	if r := d.invoke(cuInit, 0); r != success {
		return nil, c.cannotOpen(cuInit, r)
	}
	var card int32
	if r := d.invoke(cuDeviceGet, uintptr(unsafe.Pointer(&card)), uintptr(place.Index)); r != success {
		return nil, c.cannotOpen(cuDeviceGet, r)
	}
	c.ordinal = uintptr(card)
	if r := d.invoke(cuDevicePrimaryCtxRetain, uintptr(unsafe.Pointer(&c.handle)), c.ordinal); r != success {
		return nil, c.cannotOpen(cuDevicePrimaryCtxRetain, r)
	}
	return c, nil
}

// cannotOpen is check for the calls that come before there is a context.
func (c *context) cannotOpen(fn function, r result) error {
	why, cause := r.whyUnavailable(), c.describe(fn, r)
	switch {
	case fn == cuDeviceGet && r == invalidDevice:
		return fmt.Errorf("%w: no card with index %d", ErrUnavailable, c.place.Index)
	case fn == cuDevicePrimaryCtxRetain && r == unknown && c.isProhibited():
		why = "the card's compute mode prohibits its use"
	case r == outOfMemory:
		return fmt.Errorf("%w: %s: %w: %w", ErrUnavailable, why, core.ErrOutOfMemory, cause)
	case why == "":
		return fmt.Errorf("%w: %v: %w", core.ErrDevice, c.place, cause)
	}
	return fmt.Errorf("%w: %s: %w", ErrUnavailable, why, cause)
}

// isProhibited reports whether an administrator has closed the card to all processes. The driver has no error of its own for that.
func (c *context) isProhibited() bool {
	const computeModeAttribute, prohibited = 20, 2
	var mode int32
	r := c.invoke(cuDeviceGetAttribute, uintptr(unsafe.Pointer(&mode)), computeModeAttribute, c.ordinal)
	return r == success && mode == prohibited
}

// check turns a result into an error, and sees to it that the context fails if the result has ruined it.
func (c *context) check(fn function, r result) error {
	if r == success {
		return nil
	}
	err := fmt.Errorf("%w: %v: %w", r.kind(fn), c.place, c.describe(fn, r))
	switch {
	case r.sticky(fn):
		c.dead.Store(true)
		c.fail(err)
	case !errors.Is(err, core.ErrOutOfMemory):
		c.suspect()
	}
	return err
}

// call calls the driver, and checks the result. Most functions need the context bound first.
//
//go:uintptrescapes
func (c *context) call(fn function, args ...uintptr) error { return c.check(fn, c.invoke(fn, args...)) }

// twice is call with a second try.
//
//go:uintptrescapes
func (c *context) twice(fn function, args ...uintptr) error {
	if c.call(fn, args...) == nil {
		return nil
	}
	return c.call(fn, args...)
}

// insist is twice for what must not be left undone. A failed context has nothing left to undo.
//
//go:uintptrescapes
func (c *context) insist(fn function, args ...uintptr) error {
	return c.unlessFailed(c.twice(fn, args...))
}

// bound runs our own calls with the context current, and in the relaxed capture mode. Otherwise they would fail while any thread
// captures a graph in the global mode, and spoil that capture.
func (c *context) bound(work func() error) error {
	return c.current(func() error {
		const relaxed = 2
		mode := int32(relaxed)
		if c.symbols[cuThreadExchangeStreamCaptureMode] == 0 { // a driver that has no captures
			return work()
		}
		if err := c.twice(cuThreadExchangeStreamCaptureMode, uintptr(unsafe.Pointer(&mode))); err != nil {
			return err
		}
		defer func() { _ = c.insist(cuThreadExchangeStreamCaptureMode, uintptr(unsafe.Pointer(&mode))) }() // work's result stands
		return work()
	})
}

// current runs work with the context current, and then restores the context that the thread had. It locks the goroutine to its
// thread meanwhile, because the current context belongs to the thread.
func (c *context) current(work func() error) error {
	if c.closed.Load() {
		return fmt.Errorf("%w: %v", core.ErrClosed, c.place)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := c.twice(cuCtxPushCurrent, c.handle); err != nil {
		return err
	}
	var popped uintptr
	// A failed pop must not replace the work's result, which may be memory that the caller has to free.
	defer func() { _ = c.insist(cuCtxPopCurrent, uintptr(unsafe.Pointer(&popped))) }()
	return work()
}

// do is one call, with the context bound. Pointers among its arguments live until it returns.
//
//go:uintptrescapes
func (c *context) do(fn function, args ...uintptr) error {
	return c.bound(func() error { return c.call(fn, args...) })
}

// undo is one insistent call, with the context bound.
func (c *context) undo(fn function, args ...uintptr) error {
	return c.unlessFailed(c.bound(func() error { return c.insist(fn, args...) }))
}

// Close drops the reference. The driver resets the context when the last one goes.
func (c *context) Close() error {
	if !c.markClosed() {
		return nil
	}
	return c.insist(cuDevicePrimaryCtxRelease, c.ordinal)
}
