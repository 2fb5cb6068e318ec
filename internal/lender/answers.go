package lender

import (
	"context"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/messages"
)

// This file answers messages, at once or after a wait.

// An asker is the sender of a message, and the id that its answer echoes.
type asker struct {
	pid *actor.PID // nil if nobody listens
	id  uint64

	// For a request that is parked.
	patience time.Duration
	deadline *time.Timer
	gaveUp   error
}

type askerID struct {
	address, name string
	id            uint64
}

func (a *asker) key() askerID { return askerID{a.pid.Address, a.pid.Id, a.id} }

// A heldGrant waits for its buffer to be zeroed, or for an earlier one's: grants are sent in the order made.
type heldGrant struct {
	to     *actor.PID
	answer any // nil until it is ready
}

// A slab makes answers several at a time. It is short, because one answer that is kept keeps its neighbours.
type slab[T any] []T

func (s *slab[T]) next() *T {
	if len(*s) == 0 {
		*s = make([]T, 8)
	}
	answer := &(*s)[0]
	*s = (*s)[1:]
	return answer
}

type allocated struct {
	grant  messages.Allocated
	handle messages.Handle
}

func (d *Desk) reply(to *asker, answer any) {
	if to.pid != nil {
		d.lender.box.Send(to.pid, answer)
	}
}

// conclude answers Done or Failed.
func (d *Desk) conclude(to *asker, err error) {
	switch {
	case to.pid == nil:
	case err != nil:
		d.reply(to, messages.NewFailed(to.id, err))
	default:
		done := d.dones.next()
		done.Id = to.id
		d.reply(to, done)
	}
}

func (d *Desk) parkAsker(w *Waiter) {
	a := &w.asker
	d.parked[a.key()] = append(d.parked[a.key()], w)
	if a.patience > 0 {
		a.deadline = time.AfterFunc(a.patience, func() { d.Post(func() { d.giveUp(w, context.DeadlineExceeded) }) })
	}
}

func (d *Desk) unparkAsker(w *Waiter) {
	a := &w.asker
	if a.deadline != nil {
		a.deadline.Stop()
	}
	// Senders may leave every id 0. They are mostly answered oldest first, so that case is kept cheap.
	switch parked := d.parked[a.key()]; {
	case len(parked) == 1:
		delete(d.parked, a.key())
	case parked[0] == w:
		d.parked[a.key()] = parked[1:]
	default:
		d.parked[a.key()] = slices.DeleteFunc(parked, func(other *Waiter) bool { return other == w })
	}
}

func (d *Desk) giveUp(w *Waiter, reason error) {
	w.asker.gaveUp = reason
	d.withdraw(w)
}

func (d *Desk) answerAsker(to *asker, r *Request, key ledger.Key, err error) {
	if err != nil {
		d.conclude(to, because(err, to.gaveUp))
		return
	}
	both := d.allocateds.next()
	Ref{d.lender.id, key, 0, r.Size}.fill(&both.handle)
	grant := &both.grant
	grant.Id, grant.Handle = to.id, &both.handle

	mustZero := r.Zeroed && !r.Lazy && key != 0
	if !mustZero && len(d.grants) == 0 {
		d.reply(to, grant)
		return
	}
	held := &heldGrant{to: to.pid}
	d.grants = append(d.grants, held)
	if !mustZero {
		held.answer = grant
		return
	}
	d.zero(d.ledger.Find(key), func(err error) {
		if held.answer = grant; err != nil {
			held.answer = messages.NewFailed(grant.Id, err)
			d.Post(func() { _ = d.Free(key) }) // its owner may have ended meanwhile
		}
		for ; len(d.grants) > 0 && d.grants[0].answer != nil; d.grants = d.grants[1:] {
			d.lender.box.Send(d.grants[0].to, d.grants[0].answer)
		}
	})
}
