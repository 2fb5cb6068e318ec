package stream

import (
	"cmp"
	"errors"
	"fmt"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
)

// Work is on the device, with an event behind it, or waits for the host to do it. Once some work waits for the host, so
// does all that follows, which keeps the order. While a stream has work, one goroutine waits for each, oldest first,
// and releases its pins.
type work struct {
	pins      []handle.Pin
	onHost    func() error
	completed atomic.Bool // the device is done with the pins
	released  sync.Once
	collected bool

	mu    sync.RWMutex  // keeps the event from being closed under another goroutine
	event devices.Event // nil if there is none, or no longer

	done chan struct{}
	err  error
}

func newWork(pins ...handle.Pin) *work { return &work{pins: pins, done: make(chan struct{})} }

func (w *work) release() {
	w.released.Do(func() {
		for i := range w.pins {
			w.pins[i].Release()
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

// enter admits a call, which must leave.
func (s *Stream) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing {
		return fmt.Errorf("%w: %v: the stream takes no more work", core.ErrClosed, s.set.place)
	}
	if s.err == nil {
		s.entering++
	}
	return s.err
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
	s.mu.Lock()
	err := errors.ErrUnsupported
	if s.lastHost == nil {
		err = fault.Shield(s.set.place, onDevice)
	}
	if !errors.Is(err, errors.ErrUnsupported) {
		s.mu.Unlock()
		s.record(w) // after a failure too: some of the work may be running
		return err
	}
	w.onHost, s.lastHost, s.queue = onHost, w, append(s.queue, w)
	s.wake()
	s.mu.Unlock()
	if s.borrowed {
		return s.awaitHost()
	}
	return nil
}

// record queues work that is on the device. If no event can be had, the whole stream is waited for instead.
func (s *Stream) record(w *work) {
	_ = fault.Call(s.set.place, func() error {
		event, err := s.native.Record()
		if err == nil {
			w.event = event
		}
		return err
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = append(s.queue, w)
	s.wake()
}

func (s *Stream) awaitHost() error {
	s.mu.Lock()
	w := s.lastHost
	s.mu.Unlock()
	if w == nil {
		return nil
	}
	<-w.done
	return w.err
}

func (s *Stream) completeAll() {
	defer s.set.busy.Add(-1)
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.queue) > 0 {
		w, earlier := s.queue[0], s.err
		s.mu.Unlock()
		w.err = s.complete(w, earlier)
		w.release()
		s.mu.Lock()
		if s.lastHost == w {
			s.lastHost = nil
		}
		s.queue[0], s.queue, s.err = nil, s.queue[1:], w.err
		close(w.done)
	}
	if !s.closing || s.entering > 0 {
		s.working = false
		return
	}
	if s.native != nil {
		s.err = cmp.Or(s.err, fault.Shield(s.set.place, s.native.Close))
	}
	s.set.post(func() { delete(s.set.open, s) })
	close(s.closed)
}

// complete returns when the device is done with the work's memory, or will never lend it again.
func (s *Stream) complete(w *work, earlier error) error {
	place := s.set.place
	// Waiting for the whole stream stands in for a missing event, and gives a wait that failed a second chance.
	wait := s.native.Wait
	if w.event != nil {
		wait = w.event.Wait
	}
	err := fault.Shield(place, wait)
	if err != nil {
		if err = fault.Shield(place, s.native.Wait); err != nil {
			s.set.fail(err)
		}
	}
	w.completed.Store(w.onHost == nil)
	w.mu.Lock()
	event := w.event
	w.event = nil
	w.mu.Unlock()
	if event != nil {
		err = cmp.Or(err, fault.Shield(place, event.Close))
	}
	if err = cmp.Or(earlier, err); err == nil && w.onHost != nil {
		err = fault.Shield(place, w.onHost)
	}
	return err
}

// collect releases the pins of work that the device has finished, without waiting for the stream's goroutine to wake.
func (s *Stream) collect() {
	for w := s.firstHeld(); w != nil; w = s.firstHeld() {
		finished := false
		_ = fault.Shield(s.set.place, func() error {
			return w.useEvent(func(event devices.Event) error {
				finished = event.Done()
				return nil
			})
		})
		if !finished && !w.completed.Load() {
			return // nor has any behind it
		}
		w.release()
		s.mu.Lock()
		w.collected = true
		s.mu.Unlock()
	}
}

func (s *Stream) firstHeld() *work {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := sort.Search(len(s.queue), func(i int) bool { return !s.queue[i].collected }); i < len(s.queue) {
		return s.queue[i]
	}
	return nil
}
