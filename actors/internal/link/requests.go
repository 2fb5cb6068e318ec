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
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// This file asks the device for buffers.

const (
	maxTag = wire.MostText
	// How long a request that gave up waits for the device to decide the race. A grant that comes later is freed.
	withdrawalPatience = 500 * time.Millisecond
)

func (l *Link) checkRequest(ctx context.Context, r *request.Request) error {
	switch {
	case ctx.Err() != nil:
		return request.Ended(ctx, l.place())
	case r.Stream != nil:
		return fmt.Errorf("%w: %v: a stream cannot use memory on another node", core.ErrInvalid, l.place())
	case len(r.Note.Tag) > maxTag:
		return fmt.Errorf("%w: %v: a tag of %d bytes, and the most is %d", core.ErrInvalid, l.place(), len(r.Note.Tag), maxTag)
	}
	return cmp.Or(l.refusal(), request.CheckAlignment(l.place(), r.Alignment), l.checkOwner(r.Owner.PID))
}

func (l *Link) message(id uint64, r *request.Request) answer {
	m := &messages.Alloc{
		Id: id, Size: int64(r.Size), Alignment: int64(r.Alignment), Lazy: r.Lazy, Connection: l.attached.Connection, Budget: l.budget, IfSpare: r.Spare, Growable: int64(r.Most),
		Tag: strings.ToValidUTF8(r.Note.Tag, "\uFFFD"), Owner: l.remotePID(r.Owner.PID), Passive: r.Passive, Priority: int64(r.Priority),
	}
	if r.Wait {
		m.Wait = durationpb.New(-1)
	}
	if r.All == nil {
		return m
	}
	all := &messages.AllocAll{
		Id: id, Wait: m.Wait, Alignment: m.Alignment, Tag: m.Tag, Owner: m.Owner, Connection: m.Connection,
		Priority: m.Priority, Passive: m.Passive, IfSpare: m.IfSpare, Growable: m.Growable, Budget: m.Budget,
	}
	for _, size := range r.All.Sizes {
		all.Sizes = append(all.Sizes, int64(size))
	}
	return all
}

// Request implements backend.Backend.
func (l *Link) Request(ctx context.Context, r *request.Request) (handle.Ref, error) {
	return l.RequestFuture(ctx, *r).Result()
}

// RequestFuture implements backend.Backend.
func (l *Link) RequestFuture(ctx context.Context, r request.Request) *handle.Future {
	f := handle.NewFuture(ctx, false, nil)
	if err := l.checkRequest(ctx, &r); err != nil {
		f.Resolve(handle.Ref{}, err)
		return f
	}
	post := timed
	if r.Wait {
		post = untimed
	}
	var withdrawing atomic.Bool
	l.pools.asking(r.Pool, +1)
	id := post(l.session, func(id uint64) answer { return l.message(id, &r) }, func(a answer, err error) {
		l.pools.asking(r.Pool, -1)
		switch {
		case err == nil:
			f.Resolve(l.accept(&r, wire.Grants(a)))
			return
		case errors.Is(err, context.Canceled) && withdrawing.Load():
			err = request.Withdrawn(l.unserved(int64(r.Size), err))
		case errors.Is(err, core.ErrDevice):
			err = cmp.Or(l.refusal(), err) // it may be our own Close that ended the connection
		}
		f.Resolve(handle.Ref{}, err)
	})
	f.Parked(func() {
		select {
		case <-f.Done():
		default:
			withdrawing.Store(true)
			l.withdraw(id)
		}
	})
	return f
}

// accept gives the one buffer that was granted, or leaves the keys of several in the request.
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

// unserved is the error of a wait that we cancelled. It keeps the device's figures, but not its reason: the caller knows better.
func (s *session) unserved(size int64, answer error) error {
	figures, fromDevice := strings.CutPrefix(answer.Error(), core.ErrOutOfMemory.Error())
	if !fromDevice {
		return fmt.Errorf("%w: %v: %d bytes asked, limit %d", core.ErrOutOfMemory, s.place(), size, s.config.Limit)
	}
	figures = strings.TrimSuffix(figures, request.WaitEnded+context.Canceled.Error())
	return fmt.Errorf("%w on %s%s", core.ErrOutOfMemory, s.device.Address, figures)
}

// withdraw lets the device decide the race between a cancellation and its answer.
func (s *session) withdraw(id uint64) {
	s.followUp(&messages.Cancel{Id: id})
	time.AfterFunc(withdrawalPatience, func() { s.giveUp(id, context.Canceled) })
}
