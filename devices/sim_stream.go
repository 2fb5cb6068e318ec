package devices

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allot/allot/core"
)

// This file has the streams of a Sim.
//
// The problem: on a GPU, work runs after the call that enqueued it has returned. A simulator that did the work at once would hide
// every missing wait.
//
// The rule: a stream is a queue of events. While the queue is not empty, one goroutine runs them in order, each no sooner than
// simLatency after it was enqueued. After a failure, later events run nothing and end with the same error.
//
// For example, Copy enqueues event 1, and Record returns that event. A ReadAt right away will most likely see the old bytes. After
// the event's Wait, it sees the new ones.

// Work on a simulated stream starts this long after it was enqueued, so that code which does not wait for it is found out.
const simLatency = time.Millisecond

// A simEvent is one piece of work, and the point just after it.
type simEvent struct {
	work func() error
	due  time.Time
	done chan struct{}
	err  error // of this work, or of earlier work on the stream
}

func (e *simEvent) Done() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

// Succeeded tells the actor, without a wait, that the work is done and has not failed.
func (e *simEvent) Succeeded() bool { return e.Done() && e.err == nil }

func (e *simEvent) Wait() error {
	<-e.done
	return e.err
}

func (*simEvent) Close() error { return nil }

type simStream struct {
	sim    *sim
	native uintptr
	users  int // guarded by sim.mu

	mu    sync.Mutex
	last  *simEvent
	queue []*simEvent // a goroutine works on it while it is not empty
}

var lastSimStream atomic.Uintptr

func (s *sim) NewStream() (Stream, error) {
	return s.BorrowStream(simFirstAddress + lastSimStream.Add(1))
}

// BorrowStream accepts any number as a stream's name. Streams with the same name share one queue.
func (s *sim) BorrowStream(native uintptr) (Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[native]
	if stream == nil {
		stream = &simStream{sim: s, native: native, last: &simEvent{done: make(chan struct{})}}
		close(stream.last.done)
		s.streams[native] = stream
	}
	stream.users++
	return stream, nil
}

func (s *simStream) enqueue(work func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier := s.last
	s.last = &simEvent{work: work, due: time.Now().Add(simLatency), done: make(chan struct{})}
	s.queue = append(s.queue, s.last)
	if len(s.queue) == 1 {
		go s.workOff(s.last, earlier.err)
	}
}

// workOff runs the queue, starting with event, until it is empty. Once err is set, it ends each event without running its work. If
// a kernel panics or exits the goroutine, a new goroutine ends the rest of the queue.
func (s *simStream) workOff(event *simEvent, err error) {
	defer func() {
		if event != nil {
			err := fmt.Errorf("%w: %v: a kernel crashed: %v", core.ErrDevice, s.sim.info.Place, recover())
			go s.workOff(s.end(event, err), err)
		}
	}()
	for ; event != nil; event = s.end(event, err) {
		if err == nil {
			time.Sleep(time.Until(event.due))
			err = event.work()
		}
	}
}

// end completes the first event of the queue, and returns the next, or nil.
func (s *simStream) end(event *simEvent, err error) *simEvent {
	s.mu.Lock()
	defer s.mu.Unlock()
	event.work, event.err = nil, err
	close(event.done)
	s.queue[0], s.queue = nil, s.queue[1:]
	if len(s.queue) == 0 {
		return nil
	}
	return s.queue[0]
}

// Copy reaches this package's devices, which stand in for pinned memory and for other cards.
func (s *simStream) Copy(dst Device, dstAddr uintptr, src Device, srcAddr uintptr, size int) error {
	for _, d := range []Device{dst, src} {
		switch d.(type) {
		case *sim, *host, *heap:
		default:
			return errors.ErrUnsupported
		}
	}
	s.enqueue(func() (err error) {
		bounce := make([]byte, min(size, simPage))
		for offset := 0; offset < size && err == nil; offset += len(bounce) {
			part := bounce[:min(len(bounce), size-offset)]
			if err = src.ReadAt(part, srcAddr+uintptr(offset)); err == nil {
				err = dst.WriteAt(part, dstAddr+uintptr(offset))
			}
		}
		return err
	})
	return nil
}

func (s *simStream) Run(launch func(native uintptr) error) error {
	launching.Lock()
	launching.streams = append(launching.streams, s)
	launching.Unlock()
	defer func() {
		s.enqueue(func() error { return nil }) // stands for a kernel, if launch enqueued none
		launching.Lock()
		defer launching.Unlock()
		at := slices.Index(launching.streams, s)
		launching.streams = slices.Delete(launching.streams, at, at+1)
	}()
	return launch(s.native)
}

// launching lists the streams that are inside Run, latest last. SimLaunch gets only a stream's name, as a real kernel launch does,
// and finds the stream here.
var launching struct {
	sync.Mutex
	streams []*simStream
}

// SimLaunch enqueues a kernel on a stream of a Sim, from inside actors.Stream.Run, which gives native. The kernel runs later, in
// the stream's order, and takes as long as it takes. It reaches memory through the Sim's ReadAt and WriteAt, at a buffer's Addr. A
// panic in it fails the device, as an illegal address does a card. A nil kernel, or a stream that is not inside Run, is core.ErrInvalid.
func SimLaunch(native uintptr, kernel func()) error {
	launching.Lock()
	defer launching.Unlock()
	for _, stream := range slices.Backward(launching.streams) {
		if stream.native == native && kernel != nil {
			stream.enqueue(func() error {
				kernel()
				return nil
			})
			return nil
		}
	}
	return fmt.Errorf("%w: SimLaunch needs a kernel, and the name that Run gives a stream of a Sim; it has %#x", core.ErrInvalid, native)
}

// Zero enqueues the clearing of the Sim's own memory.
func (s *simStream) Zero(d Device, addr uintptr, size int) error {
	if own, isSim := d.(*sim); !isSim || own != s.sim {
		return errors.ErrUnsupported
	}
	s.enqueue(func() error { return s.sim.Zero(addr, size) })
	return nil
}

func (s *simStream) Record() (Event, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.last, nil
}

func (s *simStream) After(e Event) error {
	event, ok := e.(*simEvent)
	if !ok {
		return errors.ErrUnsupported
	}
	s.enqueue(event.Wait)
	return nil
}

func (s *simStream) Wait() error {
	last, _ := s.Record()
	return last.Wait()
}

func (s *simStream) Close() error {
	s.sim.mu.Lock()
	defer s.sim.mu.Unlock()
	if s.users--; s.users == 0 {
		delete(s.sim.streams, s.native)
	}
	return nil
}
