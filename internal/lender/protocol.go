package lender

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/messages"
)

// This file is the door for messages.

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

type identified interface{ GetId() uint64 }

func (h *handler) Deliver(message any, sender *actor.PID) {
	if m, ok := message.(*messages.Copy); ok {
		h.lender.deliverCopy(m, sender)
		return
	}
	h.lender.box.Post(message, sender)
}

// Undelivered takes back a grant whose receiver has gone.
func (h *handler) Undelivered(to *actor.PID, message any) {
	if grant, ok := message.(*messages.Allocated); ok {
		h.Deliver(&messages.Free{Handle: grant.Handle}, nil)
		h.lender.config.System.DeadLetter.SendUserMessage(to, grant)
	}
}

func (d *Desk) receive(c *Call) {
	switch m := c.payload.(type) {
	case *messages.Alloc:
		r := Request{Size: int(m.GetSize()), Alignment: int(m.GetAlignment()), Zeroed: m.GetZeroed(), Lazy: m.GetLazy(), Owner: m.GetOwner()}
		if r.Note.Tag = m.GetTag(); r.Alignment == 0 {
			r.Alignment = 1
		}
		if err := d.through(m.GetConnection(), &r); err != nil {
			d.conclude(askerOf(c), err)
			return
		}
		d.receiveRequest(c, KindDevice, m.GetId(), m.GetWait(), r)
	case *messages.Request:
		r := Request{Alignment: 1, Zeroed: m.GetZeroed(), Owner: m.GetOwner(), Note: ledger.Note{Tag: m.GetTag()}}
		d.receiveRequest(c, KindPool, m.GetId(), m.GetWait(), r)
	case *messages.Free:
		ref, err := d.resolve(m.GetHandle())
		if err == nil && ref.key != 0 {
			err = d.Free(ref.key)
		}
		d.conclude(&asker{pid: c.sender, id: m.GetId()}, err)
	case *messages.Cancel:
		if c.sender != nil {
			if parked := d.parked[askerID{c.sender.Address, c.sender.Id, m.GetId()}]; len(parked) > 0 {
				d.giveUp(parked[0], context.Canceled)
			}
		}
	case *messages.Read:
		d.receiveRead(c, m)
	case *messages.Write:
		d.receiveWrite(c, m)
	case work:
		m()
	case *job:
		d.join(m)
	default:
		d.receiveControl(c)
	}
}

func (d *Desk) receiveControl(c *Call) {
	from := askerOf(c)
	switch m := c.payload.(type) {
	case *messages.GetStats:
		stats := d.stock.Figures()
		stats.Id = from.id
		d.reply(from, stats)
	case *messages.Flush:
		d.stock.Flush(func(err error) { d.conclude(from, err) })
	case *messages.Close:
		if d.closure.finished {
			d.conclude(from, d.closure.err)
			return
		}
		d.closure.askers = append(d.closure.askers, from)
		d.close()
	case *messages.Retain:
		d.receiveRekey(from, m.GetHandle(), nil, m.GetConnection(), d.retain)
	case *messages.Give:
		d.receiveRekey(from, m.GetHandle(), m.GetOwner(), m.GetConnection(), d.give)
	case *messages.Check:
		if ref, err := d.resolve(m.GetHandle()); err != nil {
			d.conclude(from, err)
		} else {
			d.reply(from, &messages.Checked{Id: from.id, HasMemory: ref.key != 0 && !d.ledger.Block(d.ledger.Find(ref.key)).Lazy})
		}
	case *messages.GetLive:
		d.receiveGetLive(from, m.GetStart())
	case *messages.ResetPeak, *messages.Attach, *messages.Renew, *messages.Detach:
		d.receiveForDevice(from, m)
	case *actor.PoisonPill:
		d.close()
	case *actor.Touch:
		d.reply(from, &actor.Touched{Who: actor.NewPID(d.lender.config.System.Address(), d.lender.name)})
	case *messages.Failed, *actor.DeadLetterResponse:
		// To answer these could start an endless exchange.
	default:
		d.conclude(from, d.misdirected(c.payload))
	}
}

func askerOf(c *Call) *asker {
	from := &asker{pid: c.sender}
	if m, ok := c.payload.(identified); ok {
		from.id = m.GetId()
	}
	return from
}

func (d *Desk) misdirected(message any) error {
	return fmt.Errorf("%w: %v: a %s takes no %T", core.ErrInvalid, d.lender.Place(), d.lender.config.Kind, message)
}

// failMessage answers a message whose turn crashed.
func (d *Desk) failMessage(c *Call, err error) {
	if j, ok := c.payload.(*job); ok {
		j.arrive(d, err)
		return
	}
	d.conclude(askerOf(c), err)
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

// resolve checks a handle that came from outside.
func (d *Desk) resolve(h *messages.Handle) (Ref, error) {
	l := d.lender
	if h == nil {
		return Ref{}, fmt.Errorf("%w: %v: no handle", core.ErrInvalid, l.Place())
	}
	whole := Ref{from: l.id, key: ledger.Key(h.Key)}
	id := d.ledger.Find(whole.key)
	whole.size = d.ledger.Block(id).Size
	if h.Incarnation != l.incarnation || h.Issuer != l.name || id == 0 && whole.key != 0 || d.ledger.Block(id).ForPool {
		return Ref{}, d.stale()
	}
	ref, err := whole.Narrow(h.Offset, h.Size)
	if err != nil {
		return Ref{}, d.stale()
	}
	return ref, nil
}

func (d *Desk) receiveRequest(c *Call, kind Kind, id uint64, wait *durationpb.Duration, r Request) {
	if c.sender == nil {
		return
	}
	from := asker{pid: c.sender, id: id}
	if kind != d.lender.config.Kind {
		d.conclude(&from, d.misdirected(c.payload))
		return
	}
	if wait != nil {
		from.patience = wait.AsDuration()
	}
	r.Wait = from.patience != 0
	r.Zeroed = r.Zeroed || !IsLocal(d.lender.config.System, c.sender) // another node never sees an earlier holder's bytes
	c.Request, c.Waiter = r, nil
	if d.request(c); c.Waiter == nil {
		d.answerAsker(&from, &c.Request, c.Key, c.Err)
	} else {
		c.Waiter.asker = from
		d.parkAsker(c.Waiter)
	}
}

func (d *Desk) receiveRekey(from *asker, h *messages.Handle, owner *actor.PID, connection uint64, rekey func(*Call) error) {
	if from.pid == nil {
		return
	}
	ref, err := d.resolve(h)
	c := Call{Key: ref.key, Request: Request{Owner: owner}}
	if err == nil && ref.key != 0 {
		if err = d.through(connection, &c.Request); err == nil {
			err = rekey(&c)
		}
	}
	if ref.key = c.Key; err != nil {
		d.conclude(from, err)
	} else {
		d.reply(from, &messages.Allocated{Id: from.id, Handle: ref.Handle()})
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
