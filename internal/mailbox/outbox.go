package mailbox

import (
	"sync"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/line"
)

// This file sends what turns have left to send.
//
// The problem: a send can block on a full mailbox, or run foreign code that calls the actor back, so a turn must not send.
// Nor may one goroutine send everything, or one stalled receiver would hold up all the others.
//
// The rule: each receiver has a lane of letters, which one goroutine at a time sends in order. Before a goroutine starts on
// a lane, it makes sure that another goroutine is coming for any other lane that is ready.
//
// For example, a turn answers A and B, and A's mailbox is full. The goroutine that took A's lane blocks, but it has already
// started a second one, which delivers to B.

// A letter is a message to send, or work to do.
type letter struct {
	to      *actor.PID // nil for the actor's own work
	message any
	work    func()
}

// A lane is the letters for one receiver, in order. Its system messages have a lane apart, as they have a mailbox apart.
type lane struct {
	key           laneKey
	letters, next []letter // those being sent, and those that came since
	sent          int
	ready         line.Entry[*lane]
}

type laneKey struct {
	address, id string
	isWork      bool
}

// A receiver that is this far behind gets no more: its letters count as undelivered.
const mostLetters = 1 << 20

// An outbox has the letters of one actor.
type outbox struct {
	open []letter // belongs to the mailbox's holder

	mu       sync.Mutex        // guards the lanes, and no state of the actor
	lanes    map[laneKey]*lane // those that are ready, or being sent
	ready    line.Line[*lane]
	unused   *lane // kept for the next receiver, to save an allocation
	isComing bool  // a goroutine will look at the ready lanes

	system      *actor.ActorSystem
	undelivered func(to *actor.PID, message any)
}

// publish queues the letters added so far, and reports whether the caller must see to a flush.
func (o *outbox) publish() bool {
	if len(o.open) == 0 {
		return false
	}
	mustFlush := o.push(o.open)
	clear(o.open)
	o.open = o.open[:0]
	return mustFlush
}

func (o *outbox) push(letters []letter) (mustFlush bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	var in *lane
	for _, l := range letters {
		if key := (laneKey{l.to.GetAddress(), l.to.GetId(), l.work != nil}); in == nil || in.key != key {
			in = o.laneOf(key)
		}
		if len(in.next) >= mostLetters && l.work == nil {
			in = o.laneOf(laneKey{isWork: true})
			to, message := l.to, l.message
			l = letter{work: func() { o.undelivered(to, message) }}
		}
		in.next = append(in.next, l)
	}
	return o.needsFlush()
}

func (o *outbox) laneOf(key laneKey) *lane {
	l := o.lanes[key]
	if l == nil {
		l, o.unused = o.unused, nil
		if l == nil {
			l = new(lane)
		}
		l.key, o.lanes[key] = key, l
		o.ready.Join(&l.ready, l)
	}
	return l
}

// needsFlush reports whether a lane is ready and no goroutine is coming for it. If so, the caller must start a flush.
func (o *outbox) needsFlush() bool {
	must := o.ready.Len() > 0 && !o.isComing
	o.isComing = o.isComing || must
	return must
}

// interject queues the actor's own work from outside a turn.
func (o *outbox) interject(work func()) {
	if o.push([]letter{{work: work}}) {
		go o.flush()
	}
}

// take puts back a lane that was sent, and gives the next that is ready, or nil.
func (o *outbox) take(sent *lane) *lane {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case sent == nil:
		o.isComing = false
	case len(sent.next) > 0:
		o.ready.Join(&sent.ready, sent)
	default:
		delete(o.lanes, sent.key)
		o.unused = sent
	}
	if o.ready.Len() == 0 {
		return nil
	}
	l := o.ready.Oldest().Value
	l.ready.Leave()
	l.letters, l.next, l.sent = l.next, l.letters[:0], 0
	if o.needsFlush() {
		go o.flush()
	}
	return l
}

func (o *outbox) flush() { o.sendFrom(o.take(nil)) }

func (o *outbox) sendFrom(l *lane) {
	defer func() {
		if l != nil {
			// A receiver's panic costs its own letter, and no other.
			_ = recover()
			go o.sendFrom(l)
		}
	}()
	for ; l != nil; l = o.take(l) {
		var process *actor.ActorProcess // a run of letters to one actor shares one look-up
		for l.sent < len(l.letters) {
			l.sent++
			process = o.send(l.letters[l.sent-1], process)
		}
		clear(l.letters)
	}
}

// send looks the target up itself, so that an actor that has gone causes no logged dead letter.
func (o *outbox) send(l letter, known *actor.ActorProcess) *actor.ActorProcess {
	switch {
	case l.work != nil:
		l.work()
		return nil
	case known != nil:
		known.SendUserMessage(l.to, l.message)
		return known
	}
	process, exists := o.system.ProcessRegistry.Get(l.to)
	if !exists {
		o.undelivered(l.to, l.message)
		return nil
	}
	process.SendUserMessage(l.to, l.message)
	known, _ = process.(*actor.ActorProcess)
	return known
}

// start lets letters go, and reports whether the caller must see to a flush.
func (o *outbox) start() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.isComing = false
	return o.needsFlush()
}
