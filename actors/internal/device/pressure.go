package device

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// A subscription is a cache that is asked for memory, until it leaves, or its owner or its budget ends.
type subscription struct {
	admission.Subscriber
	tie lending.Waiter
}

// subscribe is for a turn. ended is called once, however the subscription ends.
func (d *Device) subscribe(s *subscription, owner request.Owner, ended func()) {
	s.Budget = &d.Account.Budget
	s.tie.Request.Owner = owner
	s.tie.Reply = lending.OnAnswer(func() {
		s.Leave()
		ended()
	})
	d.Actor().State().Waiters.Pressure.Add(&s.Subscriber)
	d.Tie(&s.tie)
}

func (s *subscription) end(state *shell.State) {
	if s.tie.Parked() {
		state.Waiters.AnswerIn(&s.tie, 0, nil)
	}
}

// OnPressure implements backend.Backend.
func (d *Device) OnPressure(reclaim func(need int64)) (stop func()) {
	a, s := d.Actor(), new(subscription)
	var ended atomic.Bool
	s.Call = func(need int64) {
		fault.Go(d.source.place, func() error {
			if !ended.Load() {
				reclaim(need)
			}
			return nil
		}, func(error) { a.Post(s.Returned) })
	}
	a.Post(func() {
		if d.Account.Refusal() == nil {
			d.subscribe(s, request.Owner{}, func() { ended.Store(true) })
		}
	})
	return func() {
		ended.Store(true)
		a.Post(func() { s.end(a.State()) })
	}
}

// How long an actor that does not say Reclaimed is left alone.
const subscriberPatience = time.Second

const mostSubscriptions = 4096

func (o *ownMessages) onPressure(from wire.Asker, connection uint64) error {
	if from.PID == nil {
		return nil
	}
	state := from.Scope.Actor().State()
	owner, err := o.server.OwnerOn(connection, from.PID)
	if err := cmp.Or(err, from.Scope.Account.Refusal(), state.Books.CheckOwner(owner)); err != nil {
		return err
	}
	o.stopPressure(from)
	if len(o.subscriptions) == mostSubscriptions {
		return fmt.Errorf("%w: %v: %d actors have subscribed, the most allowed", core.ErrOutOfMemory, o.source.place, mostSubscriptions)
	}
	s := new(subscription)
	s.Patience = subscriberPatience
	s.Call = func(need int64) { o.server.Reply(from, &messages.Pressure{Id: from.ID, Need: need}) }
	o.subscriptions[from.Key()] = s
	o.device(from.Scope).subscribe(s, owner, func() { delete(o.subscriptions, from.Key()) })
	return nil
}

func (o *ownMessages) stopPressure(from wire.Asker) {
	if s := o.subscriptions[from.Key()]; s != nil {
		s.end(from.Scope.Actor().State())
	}
}
