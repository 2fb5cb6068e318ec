package devices

import (
	"errors"
	"sync"
	"time"
)

// Work on a simulated stream starts this long after it was enqueued, so that code which does not wait for it is found out.
const simLatency = time.Millisecond

// A simEvent is one piece of work, and the point just after it.
type simEvent struct {
	done chan struct{}
	err  error // its own, or an earlier one's
}

func (e *simEvent) Done() bool {
	select {
	case <-e.done:
		return true
	default:
		return false
	}
}

func (e *simEvent) Wait() error {
	<-e.done
	return e.err
}

func (*simEvent) Close() error { return nil }

type simStream struct {
	sim    *sim
	native uintptr
	users  int // guarded by sim.mu

	mu   sync.Mutex
	last *simEvent
}

func (s *sim) NewStream() (Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next += simPage // an address that no memory has will do as a name
	return s.stream(s.next - simPage), nil
}

// BorrowStream takes any name. A name that Run gave shares that stream's queue.
func (s *sim) BorrowStream(native uintptr) (Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stream(native), nil
}

func (s *sim) stream(native uintptr) *simStream {
	stream := s.streams[native]
	if stream == nil {
		stream = &simStream{sim: s, native: native, last: &simEvent{done: make(chan struct{})}}
		close(stream.last.done)
		s.streams[native] = stream
	}
	stream.users++
	return stream
}

func (s *simStream) enqueue(work func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	earlier, event, due := s.last, &simEvent{done: make(chan struct{})}, time.Now().Add(simLatency)
	s.last = event
	go func() {
		defer close(event.done)
		event.err = earlier.Wait()
		if event.err == nil {
			time.Sleep(time.Until(due))
			event.err = work()
		}
	}()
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
	defer s.enqueue(func() error { return nil }) // the kernel
	return launch(s.native)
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
