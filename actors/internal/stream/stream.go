// Package stream queues work on a device, and keeps its buffers pinned until it has completed. actors.Stream documents the
// rules.
package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/handle"
)

// Stream is what an actors.Stream is made of, so it exports no field.
type Stream struct {
	set      *Set
	native   devices.Stream
	borrowed bool
	budget   uint64 // the serial of the share or claim that made it, or 0
	closed   chan struct{}

	// A stream is no actor, because launch must run on its caller's thread. The lock guards no allocator state.
	mu       sync.Mutex
	queue    []*work
	lastHost *work // the newest work that the host does itself, until that is done
	entering int   // calls that will add work
	working  bool  // a goroutine is completing the queued work
	closing  bool
	err      error
}

// Copy enqueues a copy.
func (s *Stream) Copy(dst, src handle.Ref) error {
	if err := cmp.Or(s.checkLocal(dst), s.checkLocal(src)); err != nil {
		return err
	}
	if err := s.enter(); err != nil {
		return err
	}
	defer s.leave()
	to, from, err := handle.PinPair(dst, src)
	if err != nil || src.Size() == 0 {
		return err
	}
	w := newWork(to, from)
	return s.submit(w, func() error {
		dstDevice, _ := to.Medium.(devices.Device)
		srcDevice, _ := from.Medium.(devices.Device)
		if to.After != nil || from.After != nil || to.Overlaps(from.Region) {
			return errors.ErrUnsupported
		}
		return s.native.Copy(dstDevice, to.Addr, srcDevice, from.Addr, from.Size)
	}, func() error { return handle.CopyPinned(context.Background(), &to, &from) })
}

// Run pins the buffers, and calls launch.
func Run[B handle.Buffer](s *Stream, launch func(native uintptr) error, uses []B) error {
	if launch == nil {
		return fmt.Errorf("%w: %v: launch is nil", core.ErrInvalid, s.set.place)
	}
	for _, b := range uses {
		if err := s.checkLocal(handle.Ref(b)); err != nil {
			return err
		}
	}
	if err := s.enter(); err != nil {
		return err
	}
	defer s.leave()
	w := newWork()
	defer s.record(w)
	for _, b := range uses {
		pin, err := handle.PinPart(handle.Ref(b), 0, handle.Ref(b).Size(), handle.ToWrite)
		w.pins = append(w.pins, pin)
		if err == nil {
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

// Fence marks the work enqueued so far.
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

// After makes later work wait for f.
func (s *Stream) After(f *Fence) error {
	if f == nil || f.work == nil {
		return fmt.Errorf("%w: %v: the fence is nil", core.ErrInvalid, s.set.place)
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

// Close refuses new work, and waits for what is queued.
func (s *Stream) Close(ctx context.Context) error {
	s.beginClose()
	select {
	case <-s.closed:
	case <-ctx.Done():
		if !isClosed(s.closed) {
			return fmt.Errorf("allot: %v: the stream still has work: %w", s.set.place, ctx.Err())
		}
	}
	return s.err
}

// Fence is a point in a Stream.
type Fence struct {
	work *work
}

// Err gives the error of the work before the fence, once that is done.
func (f *Fence) Err() error {
	if !isClosed(f.work.done) {
		return nil
	}
	return f.work.err
}

// Done is closed when the work before the fence has ended.
func (f *Fence) Done() <-chan struct{} { return f.work.done }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
