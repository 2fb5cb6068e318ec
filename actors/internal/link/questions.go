package link

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// This file matches answers to requests.

// tell sends a message that gets no answer. On a lost link that would only dial again.
func (s *session) tell(message proto.Message) {
	if !s.isLost() {
		s.process.SendUserMessage(s.device, message)
	}
}

// followUp sends a message about an earlier request, which the device finds by its sender and id.
func (s *session) followUp(message answer) {
	if !s.isLost() {
		s.process.SendUserMessage(s.device, &actor.MessageEnvelope{Message: message, Sender: s.self})
	}
}

// post sends a request, and gives its id. answered, which must not block, is called once, unless forget wins.
func (s *session) post(request func(id uint64) answer, answered func(answer, error)) uint64 {
	s.mu.Lock()
	s.lastID++
	id, err := s.lastID, s.err
	if err == nil {
		s.pending[id] = answered
	}
	s.mu.Unlock()
	if err != nil {
		answered(nil, err)
	} else {
		s.process.SendUserMessage(s.device, &actor.MessageEnvelope{Message: request(id), Sender: s.self})
	}
	return id
}

// postTimed is post that gives up at the link's timeout.
func (s *session) postTimed(request func(id uint64) answer, answered func(answer, error)) uint64 {
	var id atomic.Uint64
	timer := time.AfterFunc(s.timeout, func() { s.giveUp(id.Load(), s.failure("no answer came in %v", s.timeout)) })
	return s.post(func(given uint64) answer {
		id.Store(given)
		timer.Reset(s.timeout)
		return request(given)
	}, func(a answer, err error) {
		timer.Stop()
		answered(a, err)
	})
}

// forget closes a question, and gives its callback if it was still open.
func (s *session) forget(id uint64) func(answer, error) {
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
	message := actor.UnwrapEnvelopeMessage(envelope)
	if _, dead := message.(*actor.DeadLetterResponse); dead {
		s.lose(s.failure("there is no such actor"))
	}
	a, ok := message.(answer)
	if !ok {
		return
	}
	s.mu.Lock()
	s.heard = time.Now()
	s.mu.Unlock()
	if pressure, ok := a.(*messages.Pressure); ok {
		s.pressed(pressure)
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
func (s *session) SendSystemMessage(_ *actor.PID, message any) {
	end, ok := message.(*actor.Terminated)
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

type outcome struct {
	answer answer
	err    error
}

// poster is post or postTimed.
type poster func(s *session, request func(id uint64) answer, answered func(answer, error)) uint64

var untimed, timed poster = (*session).post, (*session).postTimed

// ask blocks for an answer, until ctx ends.
func ask[T answer](ctx context.Context, s *session, post poster, request func(id uint64) answer) (typed T, _ error) {
	ended := func() error { return fmt.Errorf("allot: %s/%s: %w", s.device.Address, s.device.Id, ctx.Err()) }
	if ctx.Err() != nil {
		return typed, ended()
	}
	result := make(chan outcome, 1)
	id := post(s, request, func(a answer, err error) { result <- outcome{a, err} })
	defer context.AfterFunc(ctx, func() { s.giveUp(id, ended()) })()
	return as[T](s, <-result)
}

func as[T answer](s *session, o outcome) (T, error) {
	typed, ok := o.answer.(T)
	if !ok && o.err == nil {
		o.err = s.failure("the answer is a %T, and not a %T", o.answer, typed)
	}
	return typed, o.err
}
