package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// This file asks the device for buffers.
//
// A request that may wait has no timeout. When its caller gives up, the link sends Cancel, and the device decides the race:
// it answers with either the grant or a failure. If neither comes within transfer.Patience, the link fails the request
// itself, and frees a grant that comes later.

// toSend gives options as the device must see them, or refuses those that cannot reach it.
func (l *Link) toSend(o request.Options) (request.Options, error) {
	switch {
	case o.Stream != nil:
		return o, fmt.Errorf("%w: %v: a stream cannot use memory on another node", core.ErrInvalid, l.place())
	case len(o.Tag) > wire.MostText:
		return o, fmt.Errorf("%w: %v: a tag of %d bytes, and the most is %d", core.ErrInvalid, l.place(), len(o.Tag), wire.MostText)
	}
	err := cmp.Or(l.refusal(), o.Check(l.place()), l.checkOwner(o.Owner))
	o.Owner = l.remotePID(o.Owner)
	return o, err
}

// waitOf gives the Wait of a message. A link sets no deadline there, and sends Cancel when its caller gives up.
func waitOf(mayWait bool) *durationpb.Duration {
	if mayWait {
		return durationpb.New(-1)
	}
	return nil
}

func (l *Link) questionFor(r *request.Request) message {
	id, wait, connection := l.newID(), waitOf(r.Wait), l.attached.Connection
	if r.All == nil {
		one := &messages.Alloc{Id: id, Size: int64(r.Size), Wait: wait, Lazy: r.Lazy, Passive: r.Passive, Connection: connection, Budget: l.budget}
		return request.WithOptions(one, &r.Options)
	}
	all := &messages.AllocAll{Id: id, Wait: wait, Passive: r.Passive, Connection: connection, Budget: l.budget}
	for _, size := range r.All.Sizes {
		all.Sizes = append(all.Sizes, int64(size))
	}
	return request.WithOptions(all, &r.Options)
}

// RequestFuture implements backend.Backend.
func (l *Link) RequestFuture(ctx context.Context, r request.Request) *handle.Future {
	if ctx.Err() != nil {
		return handle.Failed(request.Ended(ctx, l.place()))
	}
	var err error
	if r.Options, err = l.toSend(r.Options); err != nil {
		return handle.Failed(err)
	}
	f := handle.NewFuture(ctx)
	question, limit := l.questionFor(&r), timing(!r.Wait) // a wait for room may be of any length
	var withdrawing atomic.Bool
	l.pools.asking(r.Pool, +1)
	l.post(limit, question, func(a message, err error) {
		l.pools.asking(r.Pool, -1)
		switch {
		case err == nil:
			var granted handle.Ref
			if granted, err = l.accept(&r, wire.Grants(a)); err == nil {
				f.Grant(granted, &r)
				return
			}
		case errors.Is(err, context.Canceled) && withdrawing.Load():
			err = request.Withdrawn(l.unserved(sizeOf(&r), err))
		case errors.Is(err, core.ErrDevice):
			err = cmp.Or(l.refusal(), err) // it may be our own Close that ended the connection
		}
		f.Fail(err)
	})
	f.Parked(func() {
		select {
		case <-f.Done():
		default:
			withdrawing.Store(true)
			l.withdraw(question.GetId())
		}
	})
	return f
}

// accept checks the handles that the device granted. It gives the one buffer, or for a request for several stores their
// keys in r.All.
func (l *Link) accept(r *request.Request, granted []*messages.Handle) (handle.Ref, error) {
	want := 1
	if r.All != nil {
		want = len(r.All.Keys)
	}
	if len(granted) != want {
		return handle.Ref{}, l.failure("%d buffers came for %d", len(granted), want)
	}
	if r.Pool != 0 {
		l.pools.took(granted)
	}
	if r.All == nil {
		return handle.FromMessage(l.id, granted[0]), nil
	}
	empty := handle.Empty(l.id, l.budget)
	for i, h := range granted {
		r.All.Keys[i] = ledger.Key(h.GetKey())
		if h.GetKey() == 0 {
			empty = handle.FromMessage(l.id, h)
		}
	}
	return empty, nil
}

// sizeOf sums the sizes that a request asks for.
func sizeOf(r *request.Request) int64 {
	if r.All == nil {
		return int64(r.Size)
	}
	var sum int64
	for _, size := range r.All.Sizes {
		sum += int64(size)
	}
	return sum
}

// unserved builds the error of a wait that the link has cancelled. It keeps the figures in the device's answer, but drops
// the reason. The device only saw a Cancel, and the caller knows whether a deadline was behind it.
func (s *session) unserved(size int64, answer error) error {
	figures, fromDevice := strings.CutPrefix(answer.Error(), core.ErrOutOfMemory.Error())
	if !fromDevice {
		return fmt.Errorf("%w: %v: %d bytes asked, limit %d; the device has not said why they did not come", core.ErrOutOfMemory, s.place(), size, s.config.Limit)
	}
	figures = strings.TrimSuffix(figures, request.WaitEnded+context.Canceled.Error())
	return fmt.Errorf("%w on %s%s", core.ErrOutOfMemory, s.device.Address, figures)
}

func (s *session) cancel(id uint64) { s.send(&messages.Cancel{Id: id}) }

// withdraw lets the device decide the race between a cancellation and its answer.
func (s *session) withdraw(id uint64) {
	s.cancel(id)
	time.AfterFunc(transfer.Patience, func() { s.giveUp(id, context.Canceled) })
}
