package mailbox

import (
	"sync"

	"github.com/asynkron/protoactor-go/actor"
)

// A letter is a message to send; or, with nobody to send it to, a func() to run.
type letter struct {
	to      *actor.PID
	message any
}

type batch struct {
	node    node
	letters []letter
}

// The outbox carries what turns send, in order, outside the mailbox. A send can run foreign code (a dead-letter
// subscriber, an actor on a synchronized dispatcher), and that code may call the actor back.
type outbox struct {
	open *batch // belongs to the mailbox's holder

	_    [64]byte
	gate gate
	// These belong to the gate's holder.
	backlog     *node
	sent        int
	lastTo      *actor.PID // within a batch, a run of letters to one actor shares one look-up
	lastProcess *actor.ActorProcess

	system      *actor.ActorSystem
	undelivered func(to *actor.PID, message any)
	batches     sync.Pool
}

func (o *outbox) add(l letter) {
	if o.open == nil {
		o.open, _ = o.batches.Get().(*batch)
		if o.open == nil {
			o.open = new(batch)
		}
	}
	o.open.letters = append(o.open.letters, l)
}

// publish queues the letters added so far, and reports whether the caller must see to a flush.
func (o *outbox) publish() bool {
	b := o.open
	o.open = nil
	return b != nil && o.push(b)
}

func (o *outbox) push(b *batch) bool {
	b.node.message = b
	return o.gate.push(&b.node)
}

// interject queues work from outside a turn.
func (o *outbox) interject(work func()) {
	if o.push(&batch{letters: []letter{{message: work}}}) {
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
		if o.backlog == nil {
			o.backlog, _ = o.gate.take()
			released = o.backlog == nil && o.gate.release()
			continue
		}
		b := o.backlog.message.(*batch)
		for o.sent < len(b.letters) {
			o.sent++
			o.send(b.letters[o.sent-1])
		}
		o.backlog, o.sent, o.lastTo = b.node.next, 0, nil
		clear(b.letters)
		*b = batch{letters: b.letters[:0]}
		o.batches.Put(b)
	}
}

// send looks the target up itself, so that an actor that has gone causes no logged dead letter.
func (o *outbox) send(l letter) {
	if l.to == nil {
		o.lastTo = nil
		l.message.(func())()
		return
	}
	if l.to == o.lastTo && o.lastProcess != nil {
		o.lastProcess.SendUserMessage(l.to, l.message)
		return
	}
	process, exists := o.system.ProcessRegistry.Get(l.to)
	o.lastTo = l.to
	o.lastProcess, _ = process.(*actor.ActorProcess)
	if exists {
		process.SendUserMessage(l.to, l.message)
	} else {
		o.undelivered(l.to, l.message)
	}
}
