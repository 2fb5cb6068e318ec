package stream

import (
	"cmp"
	"sort"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/transfer"
)

// This file is the goroutine that a stream has while it has work. It waits for each work, oldest first, does the work
// itself if that is for the host, and releases the work's pins. Pins are released only when the device is known to be done
// with the memory, even after a failure, because that memory is lent again at once. Work that a failed device has abandoned
// releases only that device's memory.

func (s *Stream) completeAll() {
	var w *work
	defer func() {
		if w == nil {
			return
		}
		// The driver has ended this goroutine. Another takes its place, and is more careful.
		go func() {
			s.finish(w, cmp.Or(s.complete(w, fault.Shield), fault.Crash(s.set.place, nil)))
			s.completeAll()
		}()
	}()
	for w = s.oldest(); w != nil; w = s.oldest() {
		s.finish(w, s.complete(w, fault.Call))
	}
}

// oldest gives the next work. If there is none, the goroutine's job is over, and a stream that is closing closes.
func (s *Stream) oldest() *work {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) > 0 {
		return s.queue[0]
	}
	s.set.busy.Add(-1)
	if !s.closing || s.entering > 0 {
		s.working = false
		return nil
	}
	if s.native != nil {
		s.err = cmp.Or(s.err, fault.Shield(s.set.place, s.native.Close))
	}
	s.set.Post(func() { delete(s.set.open, s) })
	close(s.closed)
	return nil
}

// finish ends a work, whose own error is err. Only the stream's goroutine changes s.err.
func (s *Stream) finish(w *work, err error) {
	w.Failure = cmp.Or(s.err, transfer.Cause(err))
	if w.Clears || transfer.IsAbandoned(err) {
		w.Err = w.Failure
	}
	w.release(cmp.Or(err, w.Failure))
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lastHost == w {
		s.lastHost = nil
	}
	s.queue[0], s.queue, s.err = nil, s.queue[1:], w.Failure
	close(w.Done)
	for _, then := range w.then {
		then()
	}
}

// A guard is fault.Call or fault.Shield.
type guard func(core.Place, func() error) error

// complete returns when the device is done with the work's memory, or has abandoned the work.
func (s *Stream) complete(w *work, call guard) error {
	place := s.set.place
	err := s.awaitDevice(w, call)
	w.completed.Store(w.onHost == nil && err == nil)
	w.mu.Lock()
	event := w.event
	w.event = nil
	w.mu.Unlock()
	if event != nil {
		err = cmp.Or(err, call(place, event.Close))
	}
	switch {
	case w.onHost == nil:
		return err
	case err != nil || s.err != nil:
		return transfer.Cause(err) // the device never had this work
	}
	return call(place, w.onHost)
}

// A wait can fail while the work goes on. Its memory must not be lent again then, so its event is asked this often.
const askEvery = 10 * time.Millisecond

func (s *Stream) awaitDevice(w *work, call guard) error {
	place := s.set.place
	// Waiting for the whole stream stands in for a missing event, and gives a wait that failed a second chance.
	wait := s.native.Wait
	if w.event != nil {
		wait = w.event.Wait
	}
	if call(place, wait) == nil {
		return nil
	}
	err := call(place, s.native.Wait)
	if err == nil {
		return nil
	}
	for w.event != nil && !transfer.IsAbandoned(err) && !s.isDone(w, call) {
		time.Sleep(askEvery)
	}
	err = call(place, wait)
	if err != nil {
		s.set.Fail(transfer.Cause(err))
	}
	return err
}

// isDone asks whether the work's event has completed. A driver that crashes on the question is taken to have stopped for
// good.
func (s *Stream) isDone(w *work, call guard) (done bool) {
	crash := call(s.set.place, func() error {
		_ = w.useEvent(func(event devices.Event) error { // without one, it is not known to be
			done = event.Done()
			return nil
		})
		return nil
	})
	return done || crash != nil
}

// collect releases the pins of work that the device has finished, without waiting for the stream's goroutine to wake.
func (s *Stream) collect() {
	for w := s.firstHeld(); w != nil; w = s.firstHeld() {
		finished := w.completed.Load()
		_ = fault.Shield(s.set.place, func() error {
			return w.useEvent(func(event devices.Event) error {
				finished = hasSucceeded(event) && !w.Clears // whose failure only a wait would tell
				return nil
			})
		})
		if !finished && !w.completed.Load() {
			return // nor has any behind it
		}
		w.release(nil)
		s.mu.Lock()
		w.collected = true
		s.mu.Unlock()
	}
}

// hasSucceeded leaves work that has failed to the stream's goroutine, which spoils that work's output. Of an event that cannot tell, it
// reports whether that is done.
func hasSucceeded(event devices.Event) bool {
	if teller, canTell := event.(interface{ Succeeded() bool }); canTell {
		return teller.Succeeded()
	}
	return event.Done()
}

func (s *Stream) firstHeld() *work {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := sort.Search(len(s.queue), func(i int) bool { return !s.queue[i].collected }); i < len(s.queue) {
		return s.queue[i]
	}
	return nil
}
