// Package stream queues work on a device, and keeps its buffers pinned until it has completed. actors.Stream documents the
// rules.
package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/transfer"
)

// Stream is what an actors.Stream is made of, so it exports no field.
type Stream struct {
	set        *Set
	name       string
	native     devices.Stream
	borrowed   bool
	budget     uint64 // the serial of the share or claim that made it, or 0
	closed     chan struct{}
	isReported atomic.Bool // see report

	// A stream is no actor, because launch must run on its caller's thread. The lock guards no allocator state.
	mu       sync.Mutex
	queue    []*work
	queued   uint64 // counts all that ever were
	lastHost *work  // the newest work that the host does itself, until that is done
	entering int    // calls that will add work
	working  bool   // a goroutine is completing the queued work
	closing  bool
	err      error
}

var errZeroValue = fmt.Errorf("%w: the Stream or Fence is nil or zero", core.ErrInvalid)

// check refuses a Stream that no device has made.
func (s *Stream) check() error {
	if s == nil || s.set == nil {
		return errZeroValue
	}
	return nil
}

// asRequested is a Stream as requests know it. Stream has no such methods, since actors.Stream is defined as it.
type asRequested Stream

// ForRequests gives the stream of an OnStream.
func ForRequests(s *Stream) request.Stream {
	if s == nil {
		return nil
	}
	return (*asRequested)(s)
}

func (s *asRequested) Place() core.Place {
	if s.set == nil {
		return core.Place{}
	}
	return s.set.place
}

func (s *asRequested) Name() string { return s.name }

// A zeroer is a devices.Stream that can enqueue the clearing of memory. Otherwise the host does that, in the stream's order.
type zeroer interface {
	Zero(d devices.Device, addr uintptr, size int) error
}

// Clear enqueues the clearing of a fresh grant.
func (s *asRequested) Clear(b handle.Ref) error {
	if b.Size() == 0 {
		return nil
	}
	return (*Stream)(s).enqueue(true, func(w *work) (onDevice, onHost func() error, err error) {
		pin, err := w.pinOne(b, handle.ToZero)
		onDevice = func() error {
			native, canZero := s.native.(zeroer)
			d, isDevice := pin.Medium.(devices.Device)
			if !canZero || !isDevice {
				return errors.ErrUnsupported
			}
			return pin.Dirt.Each(pin.Region, func(part transfer.Region) error { return native.Zero(d, part.Addr, part.Size) })
		}
		return onDevice, func() error { return pin.Dirt.Each(pin.Region, transfer.Zero) }, err
	})
}

// Copy enqueues a copy.
func (s *Stream) Copy(dst, src handle.Ref) error {
	if err := s.check(); err != nil {
		return err
	}
	if err := cmp.Or(s.checkLocal(dst), s.checkLocal(src)); err != nil {
		return err
	}
	return s.enqueue(false, func(w *work) (onDevice, onHost func() error, err error) {
		part, err := dst.Narrow(0, int64(src.Size()))
		if err != nil || src.Size() == 0 {
			return nil, nil, cmp.Or(src.Check(), dst.Check(), err)
		}
		from, err := w.pinOne(src, handle.ToRead) // first, so that a bad one gives no lazy dst its memory
		if err != nil {
			return nil, nil, err
		}
		to, err := w.pinOne(part, handle.ToWrite)
		onDevice = func() error {
			if to.Overlaps(from.Region) || !s.waitOnDevice(to.After) || !s.waitOnDevice(from.After) {
				return errors.ErrUnsupported
			}
			dstDevice, _ := to.Medium.(devices.Device)
			srcDevice, _ := from.Medium.(devices.Device)
			return s.native.Copy(dstDevice, to.Addr, srcDevice, from.Addr, from.Size)
		}
		return onDevice, func() error { return handle.CopyPinned(context.Background(), &to, &from) }, err
	})
}

// enqueue submits what prepare gives, unless that is nothing or an error.
func (s *Stream) enqueue(clears bool, prepare func(*work) (onDevice, onHost func() error, err error)) error {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.leave()
	w := s.newWork()
	w.Clears = clears
	onDevice, onHost, err := prepare(w)
	switch {
	case err == nil && onDevice != nil:
		return s.submit(w, onDevice, onHost)
	case len(w.pinners) > 0:
		s.record(w) // its blocks may have earlier work, for which it now stands
	}
	return err
}

// waitOnDevice makes the device wait for a step, which may be nil, and reports whether it could.
func (s *Stream) waitOnDevice(step *handle.Step) bool {
	return step == nil || step.Work != nil && step.Work.UseEvent(s.native.After) == nil
}

// A reacher is a devices.Stream whose kernels cannot use the memory of every device.
type reacher interface {
	CheckReach(devices.Device) error
}

// Run pins the buffers, and calls launch.
func Run[B handle.Buffer](s *Stream, launch func(native uintptr) error, uses []B) error {
	if err := s.check(); err != nil {
		return err
	}
	if launch == nil {
		return fmt.Errorf("%w: %v: launch is nil", core.ErrInvalid, s.set.place)
	}
	groups, err := groupByIssuer(s, uses)
	if err != nil {
		return err
	}
	if err := s.enter(); err != nil {
		return err
	}
	defer s.leave()
	w := s.newWork()
	defer s.record(w)
	for _, g := range groups {
		if err := s.pinAndAwait(w, g); err != nil {
			return err
		}
	}
	if err := s.awaitHost(); err != nil {
		return err
	}
	return s.native.Run(launch)
}

// A group is handles of one issuer, which pins them in one turn.
type group []handle.Ref

func groupByIssuer[B handle.Buffer](s *Stream, uses []B) (groups []group, _ error) {
	refs := handle.Refs(uses)
	isApart := func(b handle.Ref) bool { return b.Size() == 0 || !b.SameIssuer(refs[0]) }
	if len(refs) > 0 && !slices.ContainsFunc(refs, isApart) { // as is usual, so there is no need for a copy
		return []group{refs}, s.checkLocal(refs[0])
	}
	at := 0
	for _, b := range refs {
		if b.Size() == 0 {
			if err := cmp.Or(s.checkLocal(b), b.Check()); err != nil {
				return nil, err
			}
			continue
		}
		if at == len(groups) || !groups[at][0].SameIssuer(b) {
			at = slices.IndexFunc(groups, func(g group) bool { return g[0].SameIssuer(b) })
		}
		if at < 0 {
			if err := s.checkLocal(b); err != nil {
				return nil, err
			}
			at, groups = len(groups), append(groups, nil)
		}
		groups[at] = append(groups[at], b)
	}
	return groups, nil
}

func (s *Stream) pinAndAwait(w *work, g group) error {
	pins, err := w.pin(g, handle.ToUse)
	for i := 0; i < len(pins) && err == nil; i++ {
		if !s.waitOnDevice(pins[i].After) {
			err = pins[i].Wait(context.Background())
		}
	}
	if err != nil {
		return err
	}
	native, isChoosy := s.native.(reacher)
	if d, isDevice := pins[0].Medium.(devices.Device); isChoosy && isDevice {
		return native.CheckReach(d)
	}
	return nil
}

// Fence marks the work enqueued so far.
func (s *Stream) Fence() (*Fence, error) {
	if err := s.check(); err != nil {
		return nil, err
	}
	if err := s.enter(); err != nil {
		return nil, err
	}
	defer s.leave()
	w, nothing := s.newWork(), func() error { return nil }
	if err := s.submit(w, nothing, nothing); err != nil {
		return nil, err
	}
	return &Fence{w, s}, nil
}

// After makes later work wait for f.
func (s *Stream) After(f *Fence) error {
	if err := s.check(); err != nil {
		return err
	}
	if f.isZero() {
		return fmt.Errorf("%w: %v: the fence is nil", core.ErrInvalid, s.set.place)
	}
	if err := s.enter(); err != nil {
		return err
	}
	defer s.leave()
	return s.submit(s.newWork(), func() error {
		if isClosed(f.work.Done) {
			return f.work.Failure
		}
		return f.work.UseEvent(s.native.After)
	}, func() error {
		<-f.work.Done
		return f.work.Failure
	})
}

// Close refuses new work, and waits for what is queued.
func (s *Stream) Close(ctx context.Context) error {
	if err := s.check(); err != nil {
		return err
	}
	s.beginClose()
	select {
	case <-s.closed:
	case <-ctx.Done():
		if !isClosed(s.closed) {
			return fmt.Errorf("allot: %v: the stream still has work: %w", s.set.place, ctx.Err())
		}
	}
	return s.report(s.err)
}

// report returns the stream's failure, or nil, on its way to the program. The buffers that the failure has spoiled can then be read again.
func (s *Stream) report(failure error) error {
	if failure != nil {
		s.isReported.Store(true)
	}
	return failure
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
