package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"unsafe"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

// This file has a card's streams.
//
// The problem: whoever has a stream's handle can begin to capture a graph on it. Work then goes into the graph and does not run, and
// a wait for the stream, or for an event recorded meanwhile, spoils the capture.
//
// The rule: a stream that is capturing takes no work, and gives no event. A wait outlasts the capture, and then uses an event.
//
// For example, a launch enqueues a kernel, and begins a capture. Record is refused, so the kernel's buffers stay pinned until Wait
// has seen the capture end, and the kernel too.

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
	err := c.do(cuStreamGetCtx, native, uintptr(unsafe.Pointer(&owner)))
	switch r := resultOf(err); {
	case r == invalidHandle || r == invalidContext || r == notSupported:
		return nil, refuse("the driver gives no context for it: " + c.describe(cuStreamGetCtx, r).Error())
	case err != nil:
		return nil, err
	case owner != c.handle:
		return nil, refuse("it is not of this card's primary context")
	}
	s := &stream{c.context, native, true}
	if err := s.CheckReady(); err != nil {
		return nil, err
	}
	return s, nil
}

var errCapturing = errors.New("it is capturing a graph, so its work would not run")

// CheckReady refuses a stream that is capturing, or whose context has failed. The actor asks before it pins anything, since a pin would
// last as long as the capture, or for good.
func (s *stream) CheckReady() error {
	if err := s.failed(); err != nil {
		return err
	}
	return s.current(s.refuseCapture)
}

// refuseCapture needs the context current.
func (s *stream) refuseCapture() error {
	var status int32
	switch r := s.invoke(cuStreamIsCapturing, s.native, uintptr(unsafe.Pointer(&status))); {
	case r == notFound: // a driver that has no captures
		return nil
	case r == captureImplicit, r == success && status != 0: // the first is the legacy stream, while one that it waits for captures
		return fmt.Errorf("%w: %v: cannot use stream %#x: %w", core.ErrInvalid, s.place, s.native, errCapturing)
	default:
		return s.check(cuStreamIsCapturing, r)
	}
}

// enqueue is do for a call that puts work on the stream.
func (s *stream) enqueue(fn function, args ...uintptr) error {
	return s.bound(func() error {
		if err := s.refuseCapture(); err != nil {
			return err
		}
		return s.call(fn, args...)
	})
}

func (s *stream) Copy(dst devices.Device, dstAddr uintptr, src devices.Device, srcAddr uintptr, size int) error {
	fn := s.directCopy(dst, src)
	if fn == "" {
		return errors.ErrUnsupported
	}
	return s.enqueue(fn, dstAddr, srcAddr, uintptr(size), s.native)
}

func (s *stream) Run(launch func(native uintptr) error) error {
	return s.current(func() error {
		if err := s.refuseCapture(); err != nil {
			return err
		}
		return launch(s.native)
	})
}

// Zero enqueues the clearing of this card's memory.
func (s *stream) Zero(d devices.Device, addr uintptr, size int) error {
	if s.directCopy(d, d) != cuMemcpyDtoDAsync {
		return errors.ErrUnsupported
	}
	return s.enqueue(cuMemsetD8Async, addr, 0, uintptr(size), s.native)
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
	return e, s.bound(func() error { return s.record(e) })
}

// record needs the context bound.
func (s *stream) record(e *event) error {
	if err := s.refuseCapture(); err != nil {
		return err
	}
	if err := s.createEvent(&e.native); err != nil {
		return err
	}
	err := s.call(cuEventRecord, e.native, s.native)
	if err == nil {
		err = s.refuseCapture() // another thread may have begun one just before the record
	}
	if err != nil {
		return errors.Join(err, s.insist(cuEventDestroy, e.native))
	}
	return nil
}

func (s *stream) After(e devices.Event) error {
	other, ok := e.(*event)
	if !ok || other.library != s.library {
		return errors.ErrUnsupported
	}
	return s.enqueue(cuStreamWaitEvent, s.native, other.native, 0)
}

// Wait returns only when the work has ended, or the context has failed.
func (s *stream) Wait() error { return s.await(s.tryWait) }

// tryWait prefers an event, because a wait for the stream itself spins a core, and would spoil a capture that has just begun.
func (s *stream) tryWait() error {
	e := &event{context: s.context}
	err := s.record(e)
	if errors.Is(err, errCapturing) {
		return errNotYet
	}
	if err == nil {
		err = e.tryWait()
		_ = s.insist(cuEventDestroy, e.native) // the wait's result stands
	}
	if err == nil || errors.Is(err, errNotYet) || s.failed() != nil {
		return err
	}
	if err = s.refuseCapture(); err == nil {
		err = s.call(cuStreamSynchronize, s.native)
	}
	if errors.Is(err, errCapturing) {
		return errNotYet
	}
	return err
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

// Done is also true for work that has stopped with its context. Wait reports any error.
func (e *event) Done() bool { return e.Succeeded() || e.failed() != nil && e.isDead() }

// Succeeded tells the actor, without a wait, that the work is done and has not failed.
func (e *event) Succeeded() bool { return e.bound(e.query) == nil }

// query needs the context bound.
func (e *event) query() error {
	r := e.invoke(cuEventQuery, e.native)
	if r == notReady {
		return errNotYet
	}
	return e.check(cuEventQuery, r)
}

// Wait gives an error while the context lives only if the event went into a capture, which began and ended within Record. The caller
// must then wait for the stream.
func (e *event) Wait() error {
	var captured error
	err := e.await(func() error {
		err := e.tryWait()
		if resultOf(err) == capturedEvent {
			captured = err
			return nil
		}
		return err
	})
	return cmp.Or(err, captured)
}

// tryWait needs the context bound. Where the driver will not wait, it may still say whether the work has ended.
func (e *event) tryWait() error {
	err := e.call(cuEventSynchronize, e.native)
	if err == nil || e.failed() != nil {
		return err
	}
	return e.query()
}

func (e *event) Close() error { return e.undo(cuEventDestroy, e.native) }
