package lender

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/line"
)

// How often a request that the driver refused is tried again.
const retryInterval = 20 * time.Millisecond

// Waiter is a parked request. Only the actor answers it, once, which is how it settles a race between a grant and a
// cancellation.
type Waiter struct {
	entry   line.Entry[*Waiter]
	request Request
	owner   *owner
	ended   atomic.Value // its context's Done channel, which is asked for only once it has parked

	// The answer goes to the asker or the future, if there is one; or else into key and err, with a signal on answered.
	asker    asker
	key      ledger.Key
	err      error
	answered chan struct{}
	future   *Future
}

// withdrawn is the answer to a waiter that gave up. Its own side knows why, and adds that.
type withdrawn struct{ error }

// Withdrawn marks the answer to a Future that gave up.
func Withdrawn(err error) error { return withdrawn{err} }

// because gives the error for a waiter that gave up for the reason given, and passes any other error through.
func because(err, reason error) error {
	if w, ok := errors.AsType[withdrawn](err); ok {
		return fmt.Errorf("%w; the wait ended: %w", w.error, reason)
	}
	return err
}

// wait parks a request that Take could not serve, or refuses it.
func (d *Desk) wait(c *Call, outlook Outlook, cause error) {
	r := &c.Request
	switch {
	case outlook == Decided:
		c.Err = d.explain(r.Size, cause)
	case r.Wait && d.waiters.Len() < d.lender.config.MaxWaiters:
		d.Park(c, &d.waiters)
		if c.Waiter.entry.Arrived = time.Now(); d.lender.config.Grace > 0 {
			d.setTimer(outlook)
		}
		d.unsettled = d.unsettled || outlook == Imminent
	case outlook == Imminent:
		d.Park(c, &d.tries)
		d.unsettled = true
	case r.Wait:
		c.Err = fmt.Errorf("%w; %d requests already wait, the most allowed", d.shortage(r.Size, cause), d.waiters.Len())
	default:
		c.Err = d.shortage(r.Size, cause)
	}
}

func (d *Desk) shortage(size int, cause error) error {
	if cause == core.ErrOutOfMemory { //nolint:errorlint // only the bare sentinel has nothing to add
		cause = nil
	}
	d.refusals++
	return d.stock.Shortage(size, cause)
}

// Park puts a call in a line, until Answer.
func (d *Desk) Park(c *Call, in *line.Line[*Waiter]) {
	w := d.lender.waiters.Get().(*Waiter)
	w.request = c.Request
	w.future, _ = c.payload.(*Future)
	w.entry.Value, w.entry.Size = w, c.Request.Size
	if w.owner = d.takeOn(&c.Request); w.owner != nil {
		w.owner.waiters[w] = struct{}{}
	}
	in.Join(&w.entry)
	c.Waiter = w
}

// Answer ends a wait.
func (d *Desk) Answer(w *Waiter, key ledger.Key, err error) {
	if w.entry.Leave(); !w.entry.Arrived.IsZero() {
		d.waited += time.Since(w.entry.Arrived)
	}
	if w.owner != nil {
		delete(w.owner.waiters, w)
		d.letGo(w.owner)
	}
	switch {
	case w.asker.pid != nil:
		d.unparkAsker(w)
		d.answerAsker(&w.asker, &w.request, key, err)
	case w.future != nil:
		w.future.Resolve(Ref{d.lender.id, key, 0, w.request.Size}, err)
	default:
		w.key, w.err = key, err
		w.answered <- struct{}{}
	}
}

// FailTry refuses the oldest request that is held because the outlook was Imminent.
func (d *Desk) FailTry(cause error) {
	if e := d.tries.Oldest(); e != nil {
		d.refuse(e.Value, cause)
	}
}

// FailWaiter refuses the oldest request that waits for room.
func (d *Desk) FailWaiter(cause error) {
	if e := d.waiters.Oldest(); e != nil {
		d.refuse(e.Value, cause)
	}
}

func (d *Desk) refuse(w *Waiter, cause error) { d.Answer(w, 0, d.explain(w.request.Size, cause)) }

// explain adds the numbers to a lack of memory, which a nil cause stands for, and passes any other error through.
func (d *Desk) explain(size int, cause error) error {
	if cause == nil || errors.Is(cause, core.ErrOutOfMemory) {
		return d.shortage(size, cause)
	}
	return cause
}

func (d *Desk) withdraw(w *Waiter) {
	if w.entry.In(nil) {
		return
	}
	if w.entry.In(&d.waiters) || w.entry.In(&d.tries) {
		d.Answer(w, 0, withdrawn{d.shortage(w.request.Size, nil)})
	} else {
		d.Answer(w, 0, withdrawn{fmt.Errorf("allot: %v: nothing came", d.lender.Place())}) // it did not wait for memory
	}
	d.unsettled = true
}

// serve grants what it can: oldest first, and then to those that have waited long enough to pass.
func (d *Desk) serve() {
	outlook := d.serveInOrder(&d.waiters)
	if grace := d.lender.config.Grace; grace > 0 && d.waiters.Len() > 0 {
		d.waiters.Age(time.Now().Add(-grace))
		most := d.stock.Room()
		d.waiters.Pass(most, func(e *line.Entry[*Waiter]) int {
			w := e.Value
			// What a plain request did not get, no larger one will.
			if e == d.waiters.Oldest() || d.attempt(w) != Decided {
				if w.request.Alignment == 1 {
					most = w.request.Size - 1
				}
			}
			return min(most, d.stock.Room())
		})
		d.setTimer(outlook)
	}
	d.serveInOrder(&d.tries)
}

func (d *Desk) serveInOrder(in *line.Line[*Waiter]) Outlook {
	for in.Len() > 0 {
		if outlook := d.attempt(in.Oldest().Value); outlook != Decided {
			return outlook
		}
	}
	return Decided
}

// attempt gives Decided once the waiter is answered, one way or the other.
func (d *Desk) attempt(w *Waiter) Outlook {
	ended, _ := w.ended.Load().(<-chan struct{})
	select {
	case <-ended:
		d.withdraw(w)
		return Decided
	default:
	}
	d.serving = w
	memory, outlook, err := d.stock.Take(w.request.Size, w.request.Alignment)
	d.serving = nil
	switch {
	case err == nil:
		d.Answer(w, d.lend(&w.request, memory), nil)
	case outlook == Decided:
		d.refuse(w, err)
	}
	return outlook
}

// setTimer arranges a turn for when the next waiter may pass, or the driver may have room again.
func (d *Desk) setTimer(outlook Outlook) {
	var at time.Time
	if outlook == AfterWhile {
		at = time.Now().Add(retryInterval)
	} else if young := d.waiters.Young(); young != nil && d.waiters.Len() > 1 {
		at = young.Arrived.Add(d.lender.config.Grace)
	}
	if at.IsZero() || !d.wakeAt.IsZero() && !at.Before(d.wakeAt) {
		return
	}
	d.wakeAt = at
	if d.timer != nil {
		d.timer.Reset(time.Until(at))
		return
	}
	d.timer = time.AfterFunc(time.Until(at), func() {
		d.Post(func() { d.wakeAt, d.unsettled = time.Time{}, true })
	})
}
