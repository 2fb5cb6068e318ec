package stream

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
)

// This file puts work on a stream.
//
// The problem: the device cannot do everything by itself, such as a copy from unpinned host memory, yet a stream's work
// must happen in order.
//
// The rule: work goes to the device, with an event recorded behind it, or else it is queued for the host. While any work is
// queued for the host, later copies and fences are too, and Run waits.
//
// For example, a kernel, a copy from the Go heap and a fence are enqueued. The stream's goroutine waits for the kernel's
// event, does the copy, and only then completes the fence.

// A work is one entry in the queue of a stream.
type work struct {
	handle.Work
	pinners   []handle.Pinner
	onHost    func() error
	completed atomic.Bool // the device is done with the pins
	released  sync.Once
	collected bool

	mu    sync.RWMutex  // keeps the event from being closed under another goroutine
	event devices.Event // nil if there is none, or no longer

	then []func() // for the end of the work
}

func (s *Stream) newWork() *work {
	w := new(work)
	w.Done, w.Step.Work, w.Stream, w.UseEvent = make(chan struct{}), &w.Work, (*asRequested)(s), w.useEvent
	w.IsReported = &s.isReported
	return w
}

func (w *work) pin(refs []handle.Ref, access handle.Access) ([]handle.Pin, error) {
	pinner, err := refs[0].Pinner()
	if err != nil {
		return nil, err
	}
	if !slices.Contains(w.pinners, pinner) {
		w.pinners = append(w.pinners, pinner)
	}
	return pinner.PinFor(&w.Work, refs, access)
}

func (w *work) pinOne(b handle.Ref, access handle.Access) (handle.Pin, error) {
	pins, err := w.pin([]handle.Ref{b}, access)
	if err != nil {
		return handle.Pin{}, err
	}
	return pins[0], nil
}

func (w *work) release(failure error) {
	w.released.Do(func() {
		for _, pinner := range w.pinners {
			pinner.EndWork(&w.Work, failure)
		}
	})
}

// useEvent gives errors.ErrUnsupported if there is no event.
func (w *work) useEvent(use func(devices.Event) error) error {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if w.event == nil {
		return errors.ErrUnsupported
	}
	return use(w.event)
}

func (s *Stream) checkLocal(b handle.Ref) error {
	if b.Place().Node != "" {
		return fmt.Errorf("%w: %v: a stream cannot use a buffer on %v", core.ErrInvalid, s.set.place, b.Place())
	}
	return nil
}

// A pauser is a devices.Stream that takes no work at times, as CUDA's while it captures a graph.
type pauser interface {
	CheckReady() error
}

// enter admits a call, which must leave. A call that it refuses has pinned and queued nothing.
func (s *Stream) enter() error {
	if err := s.countIn(); err != nil {
		return err
	}
	native, canPause := s.native.(pauser)
	if !canPause {
		return nil
	}
	err := fault.Call(s.set.place, native.CheckReady)
	if err != nil {
		s.leave()
	}
	return err
}

func (s *Stream) countIn() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing {
		return fmt.Errorf("%w: %v: the stream takes no more work", core.ErrClosed, s.set.place)
	}
	if len(s.queue)+s.entering >= mostWorks {
		return fmt.Errorf("%w: %v: the stream has %d works queued, the most allowed", core.ErrOutOfMemory, s.set.place, mostWorks)
	}
	if s.err == nil {
		s.entering++
	}
	return s.report(s.err)
}

func (s *Stream) leave() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entering--
	s.wake()
}

func (s *Stream) beginClose() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closing {
		s.closing = true
		s.wake()
	}
}

func (s *Stream) wake() {
	if !s.working && (len(s.queue) > 0 || s.closing && s.entering == 0) {
		s.working = true
		s.set.busy.Add(1)
		go s.completeAll()
	}
}

// submit gives work to the device, or to the host if the device cannot do it now.
func (s *Stream) submit(w *work, onDevice, onHost func() error) error {
	isOnHost := false
	defer func() {
		if !isOnHost {
			s.record(w) // after a failure too: some of the work may be running
		}
	}()
	err := s.tryOnDevice(w, onDevice, onHost)
	isOnHost = errors.Is(err, errors.ErrUnsupported)
	switch {
	case !isOnHost:
		return err
	case s.borrowed: // foreign code may enqueue work at any time, so this has a place in the order only once it is done
		<-w.Done
		return w.Failure
	}
	return nil
}

// tryOnDevice queues the work for the host if it gives errors.ErrUnsupported.
func (s *Stream) tryOnDevice(w *work, onDevice, onHost func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := errors.ErrUnsupported
	if s.lastHost == nil {
		err = fault.Call(s.set.place, onDevice)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		w.onHost, s.lastHost = onHost, w
		s.push(w, !s.borrowed)
	}
	return err
}

func (s *Stream) push(w *work, isInOrder bool) {
	s.queued++
	if isInOrder {
		w.Number.Store(s.queued)
	}
	s.queue = append(s.queue, w)
	s.wake()
}

// record queues work that is on the device. If no event can be had, the whole stream is waited for instead.
func (s *Stream) record(w *work) {
	s.mu.Lock() // so that the order of the queue is that of the events
	defer s.mu.Unlock()
	defer s.push(w, true)
	_ = fault.Call(s.set.place, func() error {
		event, err := s.native.Record()
		if err == nil {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.event = event
		}
		return err
	})
}

func (s *Stream) awaitHost() error {
	s.mu.Lock()
	w := s.lastHost
	s.mu.Unlock()
	if w == nil {
		return nil
	}
	<-w.Done
	return w.Failure
}
