package actors

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/lender"
)

// Stream is a queue of work on a device. Work pins its buffers until it has completed, so plain Free is always safe.
// Its methods are safe for any number of goroutines.
//
// The first error of queued work is sticky: later fences, calls and Close give it. Once the stream is closing, calls
// give core.ErrClosed.
type Stream struct {
	dev      *local
	native   devices.Stream
	borrowed bool
	closed   chan struct{}

	// A stream is no actor, because launch must run on its caller's thread. The lock guards no allocator state.
	mu       sync.Mutex
	queue    []*work
	lastHost *work // the newest work that the host does itself, until that is done
	entering int   // calls that will add work
	working  bool  // a goroutine is seeing the queue through
	closing  bool
	err      error
}

// NewStream makes a stream, which the caller should Close; the device's Close does so at the latest. It does not block.
// A device without streams is core.ErrInvalid, and a closing one core.ErrClosed.
func (d *Device) NewStream() (*Stream, error) { return d.openStream(false, devices.Streamer.NewStream) }

// BorrowStream is NewStream for a stream that foreign code made, and that allot never destroys. On CUDA, a stream of
// another context, the per-thread stream, and one that is capturing a graph are core.ErrInvalid.
func (d *Device) BorrowStream(native uintptr) (*Stream, error) {
	return d.openStream(true, func(streamer devices.Streamer) (devices.Stream, error) { return streamer.BorrowStream(native) })
}

func (d *Device) openStream(borrowed bool, open func(devices.Streamer) (devices.Stream, error)) (*Stream, error) {
	var streamer devices.Streamer
	dev, isLocal := d.backend().(*local)
	if isLocal {
		streamer, _ = dev.stock.budget.device.(devices.Streamer)
	}
	if streamer == nil {
		return nil, fmt.Errorf("%w: %v has no streams here: %w", core.ErrInvalid, d.backend().Heritage().Info.Place, errors.ErrUnsupported)
	}
	// It is registered first, so that the device cannot close under the driver call.
	s := &Stream{dev: dev, borrowed: borrowed, entering: 1, closed: make(chan struct{})}
	if err := dev.Do(func(desk *lender.Desk) error {
		if desk.Refusal() == nil {
			dev.stock.streams.open[s] = struct{}{}
		}
		return desk.Refusal()
	}); err != nil {
		return nil, err
	}
	defer s.leave()
	if err := fault.Shield(dev.Place(), func() error {
		native, err := open(streamer)
		if err == nil {
			s.native = native
		}
		return err
	}); err != nil {
		s.beginClose()
		return nil, err
	}
	return s, nil
}

// Copy enqueues a copy of all of src to the start of dst, which may be any buffers on this machine; its errors are
// those of the function Copy. Memory that the device cannot reach by itself, such as unpinned host memory on CUDA, is
// staged by the host in the stream's order. On a borrowed stream, Copy blocks until that is done, since foreign code
// could enqueue work behind it.
func (s *Stream) Copy(dst, src Buffer) error {
	if err := s.enter(dst, src); err != nil {
		return err
	}
	defer s.leave()
	to, from, err := pinPair(dst, src)
	if err != nil || src.Size() == 0 {
		return err
	}
	w := newWork(to, from)
	return s.submit(w, func() error {
		dstDevice, _ := to.Medium.(devices.Device)
		srcDevice, _ := from.Medium.(devices.Device)
		if to.Behind() || from.Behind() || to.Overlaps(from.Region) {
			return errors.ErrUnsupported
		}
		return s.native.Copy(dstDevice, to.Addr, srcDevice, from.Addr, from.Size)
	}, func() error { return copyPinned(context.Background(), &to, &from) })
}

// Run calls launch on this goroutine, with the device's context bound, and returns its error. The buffers in uses are
// pinned until the work that launch enqueued has completed, even if launch fails or panics. Run does not wait for the
// device, unless a copy that the host stages is still queued: launch's work must come after that.
func (s *Stream) Run(launch func(native uintptr) error, uses ...Buffer) error {
	if launch == nil {
		return fmt.Errorf("%w: %v: launch is nil", core.ErrInvalid, s.dev.Place())
	}
	if err := s.enter(uses...); err != nil {
		return err
	}
	defer s.leave()
	w := newWork()
	defer s.record(w)
	for _, b := range uses {
		pin, err := b.pin(0, b.Size(), lender.ToWrite)
		if w.pins = append(w.pins, pin); err == nil {
			err = pin.Wait(context.Background())
		}
		if err != nil {
			return err
		}
	}
	if err := s.awaitHost(); err != nil {
		return err
	}
	return s.native.Run(launch)
}

// Fence marks the work enqueued so far. It does not block, and a Fence needs no closing.
func (s *Stream) Fence() (*Fence, error) {
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.leave()
	w, nothing := newWork(), func() error { return nil }
	if err := s.submit(w, nothing, nothing); err != nil {
		return nil, err
	}
	return &Fence{w}, nil
}

// After makes later work wait for f, which may be of any stream. The wait is on the device where it can be, and does
// not block the caller; otherwise it is staged, as for Copy. A nil f is core.ErrInvalid.
func (s *Stream) After(f *Fence) error {
	if f == nil || f.work == nil {
		return fmt.Errorf("%w: %v: the fence is nil", core.ErrInvalid, s.dev.Place())
	}
	if err := s.enter(); err != nil {
		return err
	}
	defer s.leave()
	return s.submit(newWork(), func() error {
		if isClosed(f.work.done) {
			return f.work.err
		}
		return f.work.useEvent(s.native.After)
	}, func() error {
		<-f.work.done
		return f.work.err
	})
}

// Close refuses new work, and blocks until the queued work is done and its pins are gone. If ctx ends first, it gives
// ctx's error and the stream closes by itself later. Close can be called again.
func (s *Stream) Close(ctx context.Context) error {
	s.beginClose()
	select {
	case <-s.closed:
	case <-ctx.Done():
		if !isClosed(s.closed) {
			return fmt.Errorf("allot: %v: the stream still has work: %w", s.dev.Place(), ctx.Err())
		}
	}
	return s.err
}

// Fence is a point in a Stream.
type Fence struct {
	work *work
}

// Done is closed when the work before the fence has completed, or failed, and its pins are gone.
func (f *Fence) Done() <-chan struct{} { return f.work.done }

// Err is nil until Done is closed. Then it gives the error of the work before the fence, if any: core.ErrDevice.
func (f *Fence) Err() error {
	if !isClosed(f.work.done) {
		return nil
	}
	return f.work.err
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
