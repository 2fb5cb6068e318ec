package cuda

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/allot/allot/core"
)

// This file is how every driver call is made.
//
// The problem: the driver keeps its current context for each thread, and a goroutine may change thread at any moment. Other libraries
// in the process use the same threads. And some errors, such as an illegal address, ruin a context for good.
//
// The rule: lock the thread, make our context current, call the driver, and restore what the thread had. An error that ruins the
// context is reported once, and from then on cleaning up counts as done. The helpers are:
//
// 	call    one call, when the context is bound already
// 	insist  call, for a clean-up: it tries twice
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

	report         func(error)
	failed, closed atomic.Bool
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
	c := &context{driver: d, place: place, report: func(error) {}}
	switch r := d.invoke(cuInit, 0); r {
	case success:
	case noDevice:
		return nil, fmt.Errorf("%w: no card: %s", ErrUnavailable, d.describe(cuInit, r))
	case stubLibrary, wrongDriver, wrongHardware, notFound:
		return nil, fmt.Errorf("%w: no driver that works here: %s", ErrUnavailable, d.describe(cuInit, r))
	default:
		return nil, c.check(cuInit, r)
	}
	var card int32
	r := d.invoke(cuDeviceGet, uintptr(unsafe.Pointer(&card)), uintptr(place.Index))
	if r == invalidDevice {
		return nil, fmt.Errorf("%w: no card with index %d", ErrUnavailable, place.Index)
	} else if err := c.check(cuDeviceGet, r); err != nil {
		return nil, err
	}
	c.ordinal = uintptr(card)
	if err := c.call(cuDevicePrimaryCtxRetain, uintptr(unsafe.Pointer(&c.handle)), c.ordinal); err != nil {
		return nil, err
	}
	return c, nil
}

// OnFailure implements devices.Failer.
func (c *context) OnFailure(report func(error)) { c.report = report }

// check turns a result into an error, and marks the context as failed if the result ruins it.
func (c *context) check(fn function, r result) error {
	if r == success {
		return nil
	}
	kind := core.ErrDevice
	if r == outOfMemory {
		kind = core.ErrOutOfMemory
	}
	err := fmt.Errorf("%w: %v: %s", kind, c.place, c.describe(fn, r))
	if r.sticky(fn) {
		c.fail(err)
	}
	return err
}

func (c *context) fail(err error) {
	if !c.failed.Swap(true) {
		c.report(err)
	}
}

// call calls the driver, and checks the result. Most functions need the context bound first.
//
//go:uintptrescapes
func (c *context) call(fn function, args ...uintptr) error { return c.check(fn, c.invoke(fn, args...)) }

// insist is call for what must not be left undone. It tries twice. A failed context has nothing left to undo.
//
//go:uintptrescapes
func (c *context) insist(fn function, args ...uintptr) error {
	err := c.call(fn, args...)
	if err != nil {
		err = c.call(fn, args...)
	}
	return c.unlessFailed(err)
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
		if err := c.insist(cuThreadExchangeStreamCaptureMode, uintptr(unsafe.Pointer(&mode))); err != nil {
			return err
		}
		defer func() { _ = c.insist(cuThreadExchangeStreamCaptureMode, uintptr(unsafe.Pointer(&mode))) }() // work's result stands
		return work()
	})
}

// await repeats a call that waits for the card, until the call succeeds or the context has failed for good. Any other error says
// nothing about the work, which may still be writing memory that the caller would free.
func (c *context) await(fn function, native uintptr) error {
	for pause := time.Duration(0); ; pause = min(2*pause+time.Millisecond, time.Second) {
		time.Sleep(pause)
		if err := c.call(fn, native); err == nil || c.failed.Load() {
			return err
		}
	}
}

// current runs work with the context current, and then restores the context that the thread had. It locks the goroutine to its
// thread meanwhile, because the current context belongs to the thread.
func (c *context) current(work func() error) error {
	if c.closed.Load() {
		return fmt.Errorf("%w: %v", core.ErrClosed, c.place)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if c.call(cuCtxPushCurrent, c.handle) != nil {
		if err := c.call(cuCtxPushCurrent, c.handle); err != nil {
			return err
		}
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

// unlessFailed drops the error of a clean-up if the context has failed for good, because nothing is left to clean up then.
func (c *context) unlessFailed(err error) error {
	if c.failed.Load() {
		return nil
	}
	return err
}

// Close drops the reference. The driver resets the context when the last one goes.
func (c *context) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	return c.insist(cuDevicePrimaryCtxRelease, c.ordinal)
}
