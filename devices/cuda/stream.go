package cuda

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

type stream struct {
	*context
	native   uintptr
	borrowed bool
}

// createStream needs the context bound.
func (c *context) createStream() (native uintptr, err error) {
	const nonBlocking = 1
	err = c.call(cuStreamCreate, uintptr(unsafe.Pointer(&native)), nonBlocking)
	return native, err
}

func (c *card) NewStream() (devices.Stream, error) {
	s := &stream{context: c.context}
	return s, c.bound(func() (err error) {
		s.native, err = c.createStream()
		return err
	})
}

func (c *card) BorrowStream(native uintptr) (devices.Stream, error) {
	const perThread = 2
	refuse := func(why string) error {
		return fmt.Errorf("%w: %v: cannot borrow stream %#x: %s", core.ErrInvalid, c.place, native, why)
	}
	if native == perThread {
		return nil, refuse("it is the per-thread stream, and goroutines change thread")
	}
	var owner uintptr
	if err := c.do(cuStreamGetCtx, native, uintptr(unsafe.Pointer(&owner))); err != nil {
		return nil, err
	}
	if owner != c.handle {
		return nil, refuse("it is not of this card's primary context")
	}
	var capturing int32
	if err := c.do(cuStreamIsCapturing, native, uintptr(unsafe.Pointer(&capturing))); err != nil {
		return nil, err
	}
	if capturing != 0 {
		return nil, refuse("it is capturing a graph, so its events would never complete")
	}
	return &stream{c.context, native, true}, nil
}

func (s *stream) Copy(dst devices.Device, dstAddr uintptr, src devices.Device, srcAddr uintptr, size int) error {
	fn := s.directCopy(dst, src)
	if fn == "" {
		return errors.ErrUnsupported
	}
	return s.do(fn, dstAddr, srcAddr, uintptr(size), s.native)
}

func (s *stream) Run(launch func(native uintptr) error) error {
	return s.current(func() error { return launch(s.native) })
}

// Zero enqueues the clearing of this card's memory.
func (s *stream) Zero(d devices.Device, addr uintptr, size int) error {
	if s.directCopy(d, d) != cuMemcpyDtoDAsync {
		return errors.ErrUnsupported
	}
	return s.do(cuMemsetD8Async, addr, 0, uintptr(size), s.native)
}

// CheckReach refuses the paged memory of another card. Only the card that owns a page has access to it, so a kernel of this stream
// would fault there, and ruin the context.
func (s *stream) CheckReach(d devices.Device) error {
	if other, paged := d.(*pagedCard); paged && other.handle != s.handle {
		return fmt.Errorf("%w: %v: a kernel cannot use the paged memory of %v; copy it, or open that card WithoutPaging", core.ErrInvalid, s.place, other.place)
	}
	return nil
}

// createEvent needs the context bound.
func (c *context) createEvent(native *uintptr) error {
	const sleepWhileWaiting, noTiming = 1, 2
	return c.call(cuEventCreate, uintptr(unsafe.Pointer(native)), sleepWhileWaiting|noTiming)
}

// Record uses an event and not a host callback, because the driver skips callbacks after an error, and a waiter would hang.
func (s *stream) Record() (devices.Event, error) {
	e := &event{context: s.context}
	return e, s.bound(func() error {
		if err := s.createEvent(&e.native); err != nil {
			return err
		}
		if err := s.call(cuEventRecord, e.native, s.native); err != nil {
			return errors.Join(err, s.insist(cuEventDestroy, e.native))
		}
		return nil
	})
}

func (s *stream) After(e devices.Event) error {
	other, ok := e.(*event)
	if !ok || other.library != s.library {
		return errors.ErrUnsupported
	}
	return s.do(cuStreamWaitEvent, s.native, other.native, 0)
}

func (s *stream) Wait() error {
	return s.bound(func() error { return s.await(cuStreamSynchronize, s.native) })
}

func (s *stream) Close() error {
	if s.borrowed {
		return nil
	}
	return s.undo(cuStreamDestroy, s.native)
}

type event struct {
	*context
	native uintptr
}

func (e *event) Done() (done bool) {
	_ = e.bound(func() error { // Wait reports any error
		r := e.invoke(cuEventQuery, e.native)
		done = r == success
		if r.sticky(cuEventQuery) {
			return e.check(cuEventQuery, r)
		}
		return nil
	})
	return done || e.failed.Load()
}

func (e *event) Wait() error {
	return e.bound(func() error { return e.await(cuEventSynchronize, e.native) })
}
func (e *event) Close() error { return e.undo(cuEventDestroy, e.native) }
