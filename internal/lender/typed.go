package lender

import (
	"context"
	"errors"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// This file is the typed door.

// Ended gives the error for a request whose context ended before it was made.
func Ended(ctx context.Context, place core.Place) error {
	return fmt.Errorf("allot: %v: nothing was allocated: %w", place, ctx.Err())
}

// Request gets a buffer. If the request may wait, ctx ends the wait.
func (l *Lender) Request(ctx context.Context, request *Request) (Ref, error) {
	if request.Wait && ctx.Err() != nil {
		return Ref{}, Ended(ctx, l.Place())
	}
	if l.config.Stacks && request.Note.Stack == (ledger.Stack{}) {
		request.Note.Stack = ledger.CallerStack()
	}

	r := l.box.Begin()
	c := &r.Body
	c.Op, c.payload, c.Waiter = opRequest, nil, nil
	c.Request.set(request)
	l.box.Run(r)
	key, size, waiter, err := c.Key, c.Request.Size, c.Waiter, c.Err
	l.box.End(r)

	if waiter != nil {
		key, err = l.wait(ctx, waiter)
	}
	if err != nil {
		return Ref{}, err
	}
	ref := Ref{l.id, key, 0, size}
	if request.Zeroed && !request.Lazy {
		return ref.zeroed()
	}
	return ref, nil
}

// wait blocks on a parked call until its answer, and withdraws it when ctx ends. A grant that wins that race stands.
func (l *Lender) wait(ctx context.Context, w *Waiter) (ledger.Key, error) {
	if ended := ctx.Done(); ended == nil {
		<-w.answered
	} else {
		w.ended.Store(ended)
		select {
		case <-w.answered:
		case <-ended:
			l.send(&Call{Op: opWithdraw, Waiter: w})
			<-w.answered
		}
	}
	key, err := w.key, w.err
	*w = Waiter{answered: w.answered}
	l.waiters.Put(w)
	if err != nil {
		return 0, because(err, ctx.Err())
	}
	return key, nil
}

// RequestFuture is Request without blocking. A parked future holds no goroutine.
func (l *Lender) RequestFuture(ctx context.Context, request Request) *Future {
	f := NewFuture(ctx)
	if ctx.Err() != nil {
		f.Resolve(Ref{}, Ended(ctx, l.Place()))
		return f
	}
	if l.config.Stacks && request.Note.Stack == (ledger.Stack{}) {
		request.Note.Stack = ledger.CallerStack()
	}
	f.mustZero = request.Zeroed
	c := Call{Op: opRequest, Request: request, payload: f}
	l.send(&c)
	if waiter := c.Waiter; waiter != nil {
		waiter.ended.Store(ctx.Done())
		f.Parked(func() { l.send(&Call{Op: opWithdraw, Waiter: waiter}) })
	} else {
		f.Resolve(Ref{l.id, c.Key, 0, c.Request.Size}, c.Err)
	}
	return f
}

// zeroed clears a fresh grant on its receiver's goroutine, and frees it if that fails.
func (r Ref) zeroed() (_ Ref, err error) {
	cleared := false
	defer func() {
		if !cleared {
			err = errors.Join(err, r.Free())
		}
	}()
	pin, err := r.Open(toZero)
	if err != nil {
		return Ref{}, err
	}
	defer pin.Release()
	if err := transfer.Zero(pin.Region); err != nil {
		return Ref{}, err
	}
	cleared = true
	return r, nil
}

// Free ends a handle.
func (l *Lender) Free(key ledger.Key) error {
	stack := l.stackForChecks()
	r := l.box.Begin()
	r.Body.Op, r.Body.Key, r.Body.Request.Note.Stack = opFree, key, stack
	l.box.Run(r)
	err := r.Body.Err
	l.box.End(r)
	return err
}

func (l *Lender) stackForChecks() (stack ledger.Stack) {
	if l.config.Checks != nil {
		stack = ledger.CallerStack()
	}
	return stack
}

// Own runs one of an Extension's calls. It is about a handle, and carries a size and a count: the call's Key,
// Request.Size and Pin.Size. It gives back the Key, the Pin's region and the Err; or waits for the key, if it was parked.
func (l *Lender) Own(ctx context.Context, op Op, key ledger.Key, size, count int) (ledger.Key, transfer.Region, error) {
	stack := l.stackForChecks()
	r := l.box.Begin()
	c := &r.Body
	c.Op, c.Key, c.Request.Size, c.Pin.Size, c.Request.Note.Stack = op, key, size, count, stack
	c.Err, c.Waiter, c.payload, c.Request.Owner = nil, nil, nil, nil
	l.box.Run(r)
	key, region, waiter, err := c.Key, c.Pin.Region, c.Waiter, c.Err
	l.box.End(r)
	if waiter != nil {
		key, err = l.wait(ctx, waiter)
	}
	return key, region, err
}

// Discard is Free that does not wait.
func (l *Lender) Discard(key ledger.Key) {
	l.Post(func() { l.desk.closure.remember(l.desk.Free(key)) })
}

// Retain makes a second handle.
func (l *Lender) Retain(key ledger.Key) (ledger.Key, error) {
	c := Call{Op: opRetain, Key: key}
	if l.config.Stacks {
		c.Request.Note.Stack = ledger.CallerStack()
	}
	l.send(&c)
	return c.Key, c.Err
}

// Give replaces a handle by one that is the owner's.
func (l *Lender) Give(key ledger.Key, owner *actor.PID) (ledger.Key, error) {
	c := Call{Op: opGive, Key: key, Request: Request{Owner: owner}}
	l.send(&c)
	return c.Key, c.Err
}

// Open gives the part of a handle's block that r covers.
func (l *Lender) Open(ref Ref, access Access) (Pin, error) {
	r := l.box.Begin()
	r.Body.Op, r.Body.Key, r.Body.access = opAccess, ref.key, access
	l.box.Run(r)
	pin, err := r.Body.Pin, r.Body.Err
	l.box.End(r)
	if pin.Medium != nil {
		pin.Region = pin.Slice(ref.offset, ref.size)
	}
	return pin, err
}

func (l *Lender) unpin(id ledger.BlockID) {
	r := l.box.Begin()
	r.Body.Op, r.Body.Pin.block = opUnpin, id
	l.box.Run(r)
	l.box.End(r)
}

// Resolve gives the Ref for a live handle of this actor or one of its pools.
func (l *Lender) Resolve(h *messages.Handle) (Ref, error) {
	issuer := l
	if other := IssuerOf(h); other != nil && other.config.Parent != nil && other.config.Parent.PID() == l.pid {
		issuer = other
	}
	var ref Ref
	err := issuer.Do(func(d *Desk) (err error) {
		ref, err = d.resolve(h)
		return err
	})
	return ref, err
}

// IssuerOf finds the running actor in this process that a handle names, or nil.
func IssuerOf(h *messages.Handle) *Lender {
	found, _ := running.Load(h.GetIncarnation())
	issuer, _ := found.(*Lender)
	return issuer
}
