package stream

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/messages"
)

// Fence is a point in a Stream.
type Fence struct {
	work   *work
	stream *Stream
}

func (f *Fence) isZero() bool { return f == nil || f.work == nil }

// Err gives the error of the work before the fence, once that is done.
func (f *Fence) Err() error {
	switch {
	case f.isZero():
		return errZeroValue
	case !isClosed(f.work.Done):
		return nil
	}
	return f.stream.report(f.work.Failure)
}

// Done is closed when the work before the fence has ended.
func (f *Fence) Done() <-chan struct{} {
	if f.isZero() {
		return handle.Failed(errZeroValue).Done()
	}
	return f.work.Done
}

// PipeTo sends Done or Failed once the work has ended.
func (f *Fence) PipeTo(pid *actor.PID, id uint64) {
	if f.isZero() {
		return // it knows no actor system to send on
	}
	s := f.stream
	send := func() {
		s.set.Post(func() {
			if f.work.Failure != nil {
				s.set.Send(pid, messages.NewFailed(id, s.report(f.work.Failure)))
			} else {
				s.set.Send(pid, &messages.Done{Id: id})
			}
		})
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if isClosed(f.work.Done) {
		send()
	} else {
		f.work.then = append(f.work.then, send)
	}
}
