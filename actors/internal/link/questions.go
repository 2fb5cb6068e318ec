package link

import (
	"context"
	"errors"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// This file matches the device's answers to the link's questions.
//
// The problem: an answer can race its question's timeout, its caller's context, or the loss of the link. Proto.Actor's
// futures can drop an answer in that race, and a dropped grant is a leak.
//
// The rule: each open question is in session.pending under its id, and whoever removes it from there calls its callback. An
// answer that finds no question is undone.
//
// For example, a TryAlloc times out and its caller gets an error. The Allocated arrives a moment later, finds no question
// with its id, and is answered with a Free.

// tell sends a message that gets no answer. On a lost link that would only dial again.
func (s *session) tell(m proto.Message) {
	if !s.isLost() {
		s.process.SendUserMessage(s.device, m)
	}
}

// send sends a message with the session as its sender. The device finds an earlier question by that sender and the id.
func (s *session) send(m message) {
	if !s.isLost() {
		s.process.SendUserMessage(s.device, &actor.MessageEnvelope{Message: m, Sender: s.self})
	}
}

// newID gives the id for a question.
func (s *session) newID() uint64 { return s.lastID.Add(1) }

// A timing says whether a question fails once the link's timeout has passed.
type timing bool

const timed, untimed timing = true, false

// post sends a question, whose id must be from newID. answered is called exactly once, and must not block.
func (s *session) post(limit timing, question message, answered func(message, error)) {
	id := question.GetId()
	s.mu.Lock()
	err := s.lostBy()
	if err != nil {
		s.mu.Unlock()
		answered(nil, err)
		return
	}
	s.pending[id] = answered
	if limit == timed {
		timer := s.afterTimeout(func() { s.giveUp(id, s.failure("no answer came in %v", s.timeout)) })
		s.pending[id] = func(answer message, err error) {
			timer.Stop()
			answered(answer, err)
		}
	}
	s.mu.Unlock()
	s.send(question)
}

// forget closes a question, and gives its callback if it was still open.
func (s *session) forget(id uint64) func(message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	answered := s.pending[id]
	delete(s.pending, id)
	return answered
}

// giveUp answers a question with err, unless it has its answer.
func (s *session) giveUp(id uint64, err error) {
	if answered := s.forget(id); answered != nil {
		answered(nil, err)
	}
}

// SendUserMessage implements actor.Process.
func (s *session) SendUserMessage(_ *actor.PID, envelope any) {
	received := actor.UnwrapEnvelopeMessage(envelope)
	if _, dead := received.(*actor.DeadLetterResponse); dead {
		s.lose(s.failure("there is no such actor"))
	}
	a, ok := received.(message)
	if !ok {
		return
	}
	s.mu.Lock()
	s.heard = s.noteAnswerLocked()
	s.mu.Unlock()
	if pressure, ok := a.(*messages.Pressure); ok {
		if asked, found := s.subscribers.Load(pressure.GetId()); found {
			asked.(*subscriber).press(pressure.GetNeed())
		}
		return
	}
	answered := s.forget(a.GetId())
	failed, isFailed := a.(*messages.Failed)
	switch {
	case answered == nil: // too late
		for _, undo := range wire.Undo(a) {
			s.tell(undo)
		}
	case isFailed:
		answered(nil, failed)
	default:
		answered(a, nil)
	}
}

// SendSystemMessage implements actor.Process.
func (s *session) SendSystemMessage(_ *actor.PID, received any) {
	end, ok := received.(*actor.Terminated)
	switch {
	case !ok:
	case end.Why == actor.TerminatedReason_AddressTerminated:
		s.lose(s.failure("the link is lost, or the node is down or refused our certificate; the actor system's log has the cause"))
	default:
		s.lose(errors.Join(s.failure("the device has stopped, or never was"), core.ErrClosed))
	}
}

// Stop implements actor.Process.
func (*session) Stop(*actor.PID) {}

// exchange posts a question, and blocks for its answer. If ctx ends first it calls onEnd, which must lead to an answer.
func exchange[T message](ctx context.Context, s *session, limit timing, question message, onEnd func(id uint64)) (typed T, _ error) {
	result := make(chan error, 1)
	s.post(limit, question, func(answer message, err error) {
		var ok bool
		typed, ok = answer.(T)
		if !ok && err == nil {
			err = s.failure("the answer is a %T, and not a %T", answer, typed)
		}
		result <- err
	})
	defer context.AfterFunc(ctx, func() { onEnd(question.GetId()) })()
	err := <-result
	return typed, err
}

// ask is exchange for a question that is simply dropped when ctx ends.
func ask[T message](ctx context.Context, s *session, limit timing, question message) (typed T, _ error) {
	ended := func() error { return fmt.Errorf("allot: %s/%s: %w", s.device.Address, s.device.Id, ctx.Err()) }
	if ctx.Err() != nil {
		return typed, ended()
	}
	return exchange[T](ctx, s, limit, question, func(id uint64) { s.giveUp(id, ended()) })
}

// askForRoom is exchange for a question that waits at the device for size bytes. If ctx ends first, cancel withdraws the
// question, and the error then reads as that of a local wait.
func askForRoom[T message](ctx context.Context, s *session, size int64, question message, cancel func(id uint64)) (T, error) {
	answer, err := exchange[T](ctx, s, untimed, question, cancel)
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		err = request.Because(request.Withdrawn(s.unserved(size, err)), ctx.Err())
	}
	return answer, err
}
