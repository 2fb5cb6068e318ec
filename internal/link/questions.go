package link

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// This file matches answers to requests.

// tell sends a message that gets no answer. On a lost link that would only dial again.
func (l *Link) tell(message answer) {
	if !l.isLost() {
		l.process.SendUserMessage(l.device, message)
	}
}

// post sends a request, and gives its id. answered, which must not block, is called once, unless forget wins.
func (l *Link) post(request func(id uint64) answer, answered func(answer, error)) uint64 {
	l.mu.Lock()
	l.lastID++
	id, err := l.lastID, l.err
	if err == nil {
		l.pending[id] = answered
	}
	l.mu.Unlock()
	if err != nil {
		answered(nil, err)
	} else {
		l.process.SendUserMessage(l.device, &actor.MessageEnvelope{Message: request(id), Sender: l.self})
	}
	return id
}

// postTimed is post that gives up at the link's timeout.
func (l *Link) postTimed(request func(id uint64) answer, answered func(answer, error)) uint64 {
	var id atomic.Uint64
	timer := time.AfterFunc(l.timeout, func() { l.giveUp(id.Load(), l.failure("no answer came in %v", l.timeout)) })
	return l.post(func(given uint64) answer {
		id.Store(given)
		timer.Reset(l.timeout)
		return request(given)
	}, func(a answer, err error) {
		timer.Stop()
		answered(a, err)
	})
}

// forget closes a question, and gives its callback if it was still open.
func (l *Link) forget(id uint64) func(answer, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	answered := l.pending[id]
	delete(l.pending, id)
	return answered
}

// giveUp answers a question with err, unless it has its answer.
func (l *Link) giveUp(id uint64, err error) {
	if answered := l.forget(id); answered != nil {
		answered(nil, err)
	}
}

// SendUserMessage implements actor.Process.
func (l *Link) SendUserMessage(_ *actor.PID, envelope any) {
	message := actor.UnwrapEnvelopeMessage(envelope)
	if _, dead := message.(*actor.DeadLetterResponse); dead {
		l.lose(l.failure("there is no such actor"))
	}
	a, ok := message.(answer)
	if !ok {
		return
	}
	l.mu.Lock()
	l.heard = time.Now()
	l.mu.Unlock()
	answered := l.forget(a.GetId())
	failed, isFailed := a.(*messages.Failed)
	switch {
	case answered == nil: // too late
		for _, h := range wire.Grants(a) {
			l.tell(&messages.Free{Handle: h})
		}
	case isFailed:
		answered(nil, failed)
	default:
		answered(a, nil)
	}
}

// SendSystemMessage implements actor.Process.
func (l *Link) SendSystemMessage(_ *actor.PID, message any) {
	end, ok := message.(*actor.Terminated)
	switch {
	case !ok:
	case end.Why == actor.TerminatedReason_AddressTerminated:
		l.lose(l.failure("the link is lost, or the node is down or refused our certificate; the actor system's log has the cause"))
	default:
		l.lose(errors.Join(l.failure("the device has stopped, or never was"), core.ErrClosed))
	}
}

// Stop implements actor.Process.
func (*Link) Stop(*actor.PID) {}

type outcome struct {
	answer answer
	err    error
}

// poster is post or postTimed.
type poster func(l *Link, request func(id uint64) answer, answered func(answer, error)) uint64

var untimed, timed poster = (*Link).post, (*Link).postTimed

// ask blocks for an answer, until ctx ends.
func ask[T answer](ctx context.Context, l *Link, post poster, request func(id uint64) answer) (typed T, _ error) {
	ended := func() error { return fmt.Errorf("allot: %s/%s: %w", l.device.Address, l.device.Id, ctx.Err()) }
	if ctx.Err() != nil {
		return typed, ended()
	}
	result := make(chan outcome, 1)
	id := post(l, request, func(a answer, err error) { result <- outcome{a, err} })
	defer context.AfterFunc(ctx, func() { l.giveUp(id, ended()) })()
	return as[T](l, <-result)
}

func as[T answer](l *Link, o outcome) (T, error) {
	typed, ok := o.answer.(T)
	if !ok && o.err == nil {
		o.err = l.failure("the answer is a %T, and not a %T", o.answer, typed)
	}
	return typed, o.err
}
