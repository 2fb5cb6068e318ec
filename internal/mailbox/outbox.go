package mailbox

import (
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// A letter is a message to send, or work to run.
type letter struct {
	to      *actor.PID
	message any
	work    func()
}

type batch = Record[[]letter]

// The outbox carries what turns send, in order, outside the mailbox. A send can run foreign code (a dead-letter
// subscriber, an actor on a synchronized dispatcher), and that code may call the actor back.
type outbox struct {
	open *batch // belongs to the mailbox's holder

	gate    gate[[]letter]
	backlog *batch // belongs to the gate's holder, as does sent
	sent    int

	system      *actor.ActorSystem
	undelivered func(to *actor.PID, message any)
	batches     sync.Pool
}

func (o *outbox) add(l letter) {
	if o.open == nil {
		if o.open, _ = o.batches.Get().(*batch); o.open == nil {
			o.open = new(batch)
		}
	}
	o.open.Body = append(o.open.Body, l)
}

// publish queues the letters added so far, and reports whether the caller must see to a flush.
func (o *outbox) publish() bool {
	b := o.open
	o.open = nil
	return b != nil && o.gate.push(b)
}

// interject queues work from outside a turn.
func (o *outbox) interject(work func()) {
	if o.gate.push(&batch{Body: []letter{{work: work}}}) {
		go o.flush()
	}
}

func (o *outbox) start() {
	if !o.gate.release() {
		go o.flush()
	}
}

func (o *outbox) flush() {
	released := false
	defer func() {
		if !released {
			// A receiver's panic costs its own letter, and no other.
			_ = recover()
			go o.flush()
		}
	}()
	for !released {
		b := o.backlog
		switch {
		case b == nil:
			o.backlog = o.gate.take()
			released = o.backlog == nil && o.gate.release()
		case o.sent < len(b.Body):
			o.sent++
			o.send(&b.Body[o.sent-1])
		default:
			o.backlog, o.sent = b.next, 0
			clear(b.Body)
			*b = batch{Body: b.Body[:0]}
			o.batches.Put(b)
		}
	}
}

// send looks the target up itself, so that an actor that has gone causes no logged dead letter.
func (o *outbox) send(l *letter) {
	if l.work != nil {
		l.work()
	} else if process, exists := o.system.ProcessRegistry.Get(l.to); exists {
		process.SendUserMessage(l.to, l.message)
	} else {
		o.undelivered(l.to, l.message)
	}
}
