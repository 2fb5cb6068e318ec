package device

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// A subscription is one OnPressure, typed or by message. It lasts until it is stopped, or its owner or its budget ends.
type subscription struct {
	admission.Subscriber
	tie lending.Waiter
}

// subscribe is for a turn. ended is called once, however the subscription ends.
func (s *subscription) subscribe(b *shell.Budget, owner request.Owner, ended func()) {
	s.Budget = &b.Budget
	s.tie.Request.Via = owner
	s.tie.Reply = lending.OnAnswer(func() {
		b.State.Books.Queue.Unsubscribe(&s.Subscriber)
		ended()
	})
	b.State.Books.Queue.Subscribe(&s.Subscriber)
	b.Tie(&s.tie)
}

func (s *subscription) end(state *shell.State) {
	if s.tie.Parked() {
		state.Waiters.AnswerIn(&s.tie, 0, nil)
	}
}

// OnPressure implements backend.Backend.
func (d *Device) OnPressure(reclaim func(need int64)) (stop func()) {
	s := new(subscription)
	var ended atomic.Bool
	s.Call = func(need int64) {
		fault.Go(d.source.place, func() error {
			if !ended.Load() {
				reclaim(need)
			}
			return nil
		}, func(error) { d.Post(func(b *shell.Budget) { b.State.Books.Queue.Returned(&s.Subscriber) }) })
	}
	d.Post(func(b *shell.Budget) {
		if b.Refusal == nil {
			s.subscribe(b, request.Owner{}, func() { ended.Store(true) })
		}
	})
	return func() {
		ended.Store(true)
		d.Post(func(b *shell.Budget) { s.end(b.State) })
	}
}

const mostSubscriptions = 4096

func (o *ownMessages) onPressure(from wire.Asker, connection uint64) error {
	if from.PID == nil {
		return nil
	}
	via, err := o.server.Via(connection)
	owner := via.Or(from.PID)
	if err := cmp.Or(err, from.Budget.Refusal, from.Budget.State.Books.CheckOwner(owner)); err != nil {
		return err
	}
	o.stopPressure(from)
	if len(o.subscriptions) == mostSubscriptions {
		return fmt.Errorf("%w: %v: %d actors have subscribed, the most allowed", core.ErrOutOfMemory, o.source.place, mostSubscriptions)
	}
	s := new(subscription)
	s.MayNotReturn = true // an actor need not say Reclaimed
	s.Call = func(need int64) { o.server.Reply(from, &messages.Pressure{Id: from.ID, Need: need}) }
	o.subscriptions[from.Key()] = s
	s.subscribe(from.Budget, owner, func() { delete(o.subscriptions, from.Key()) })
	return nil
}

func (o *ownMessages) stopPressure(from wire.Asker) {
	if s := o.subscriptions[from.Key()]; s != nil {
		s.end(from.Budget.State)
	}
}
