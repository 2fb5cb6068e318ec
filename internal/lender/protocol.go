package lender

import (
	"context"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/messages"
)

// This file is the door for messages.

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
