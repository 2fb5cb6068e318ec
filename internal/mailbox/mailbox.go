// Package mailbox is the Proto.Actor mailbox of all allot's actors, in which the caller runs the turn.
//
// A typed call that finds the mailbox idle takes it, and runs its turn on its own goroutine: no queue, no switch, no
// allocation. One that finds it busy backs off, and then queues a record and parks on it. Whoever holds the mailbox
// drains the queue, and a caller hands over to a fresh goroutine after a bounded number of turns. Posted messages only
// enqueue, and never run on their sender's goroutine.
package mailbox

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
)

// Handler is an actor whose calls are of type T.
type Handler[T any] interface {
	// Receive passes the Body of each *Record[T] to Handle, and ignores the rest.
	actor.Actor
	// Handle is one turn.
	Handle(*T)
	// Wrap makes a call of a message that was posted.
	Wrap(call *T, message any, sender *actor.PID)
	// Crashed ends a turn that panicked, or that ended its goroutine (recovered is nil).
	Crashed(call *T, recovered any)
	// Deliver gets each message sent to the PID, on the sender's goroutine, and may Post it. Stop comes as a PoisonPill.
	Deliver(message any, sender *actor.PID)
	// Undelivered gets, outside any turn, each message of Send whose target does not exist.
	Undelivered(to *actor.PID, message any)
}

// A Record carries one call.
type Record[T any] struct {
	Body T

	node node
	wake signal
}

const (
	// Parking costs far more than a turn, and so does passing the actor's state between cores at every turn. So a caller
	// first stays away for about 0.1 µs, then twice as long each time; and in the last rounds it lets others run.
	firstBackOff, backOffs, yieldingBackOffs = 64, 6, 2
	// A caller serves this many others before it goes its way. It also bounds how long replies gather in the outbox.
	turnsPerRound = 128
)

// Mailbox runs the turns of one actor, one at a time.
type Mailbox[T any] struct {
	gate   gate
	pushed atomic.Int64
	_      [64]byte // callers that poll the gate must not steal the holder's cache line

	// These belong to the holder.
	own       Record[T] // for the caller that took the idle mailbox, and for posted messages
	backlog   *node     // taken from the gate, and not yet run
	taken     atomic.Int64
	stopped   bool
	contended int

	posted   *atomic.Int32
	handler  Handler[T]
	invoker  actor.MessageInvoker
	outbox   outbox
	records  sync.Pool
	parallel bool // spinning can help
	metered  bool // the system has metrics, which are all that the invoker adds to a typed call
}

// New makes the mailbox of an actor that is not yet spawned. It keeps in posted the number of messages whose turn has yet to end.
func New[T any](system *actor.ActorSystem, handler Handler[T], posted *atomic.Int32) *Mailbox[T] {
	m := &Mailbox[T]{handler: handler, posted: posted, parallel: runtime.GOMAXPROCS(0) > 1, metered: system.Config.MetricsProvider != nil}
	m.outbox.system, m.outbox.undelivered = system, handler.Undelivered
	m.records.New = func() any { return new(Record[T]) }
	// Both are held until Start: a named actor can be sent messages before it has an invoker.
	m.gate.tryHold()
	m.outbox.isComing, m.outbox.lanes = true, map[laneKey]*lane{}
	return m
}

// Spawn starts the actor at the root of its system.
func (m *Mailbox[T]) Spawn(name string) (*actor.PID, error) {
	props := actor.PropsFromProducer(func() actor.Actor { return m.handler },
		actor.WithMailbox(func() actor.Mailbox { return adapter[T]{m} }))
	return m.outbox.system.Root.SpawnNamed(props, name)
}

// Begin starts a typed call. Fill the record's Body, Run it, read the Body, and End it, with nothing in between that
// can block or panic: the caller may be holding the mailbox. The Body may be as an earlier call left it.
func (m *Mailbox[T]) Begin() *Record[T] {
	if m.gate.tryHold() {
		return &m.own
	}
	return m.beginContended()
}

func (m *Mailbox[T]) beginContended() *Record[T] {
	for round := range backOffs {
		if m.parallel {
			for range firstBackOff << round {
				pause()
			}
		}
		if round >= backOffs-yieldingBackOffs {
			runtime.Gosched()
		}
		if m.gate.tryHold() {
			m.contended++
			return &m.own
		}
	}
	return m.records.Get().(*Record[T])
}

//go:noinline
func pause() {}

// Run returns when the record's turn is over.
func (m *Mailbox[T]) Run(r *Record[T]) {
	if r == &m.own {
		m.runTurn(r, m.metered)
	} else {
		m.queueAndPark(r)
	}
}

func (m *Mailbox[T]) runTurn(r *Record[T], byInvoker bool) {
	returned := false
	defer func() {
		if !returned {
			m.crashed(r, recover())
		}
	}()
	if m.stopped || !byInvoker {
		m.handler.Handle(&r.Body)
	} else {
		m.invoker.InvokeUserMessage(r)
	}
	returned = true
}

func (m *Mailbox[T]) queueAndPark(r *Record[T]) {
	r.node.message = r
	m.pushed.Add(1)
	if m.gate.push(&r.node) {
		m.drainAsCaller()
	}
	r.wake.wait()
}

// End finishes a typed call.
func (m *Mailbox[T]) End(r *Record[T]) {
	if r != &m.own {
		var zero T
		r.Body, r.node = zero, node{}
		m.records.Put(r)
	} else if len(m.outbox.open) > 0 || !m.gate.release() {
		m.drainAsCaller()
	}
}

// Post queues a turn, and returns at once. It never waits and runs no foreign code, so a turn may call it, on any
// mailbox. The turn comes before that of any call begun afterwards.
func (m *Mailbox[T]) Post(message any, sender *actor.PID) {
	m.posted.Add(1)
	m.pushed.Add(1)
	if m.gate.push(&node{message: message, sender: sender}) {
		go m.drainInBackground()
	}
}

// Contended counts the typed calls that found the mailbox busy since it was last asked. It is for a turn.
func (m *Mailbox[T]) Contended() (calls int) {
	calls, m.contended = m.contended, 0
	return calls
}

func (m *Mailbox[T]) runPosted() {
	defer m.posted.Add(-1) // also if the turn ends this goroutine
	m.runTurn(&m.own, true)
	m.handler.Wrap(&m.own.Body, nil, nil) // lets go of the message
}

// Send puts a message in the outbox. It is for a turn.
func (m *Mailbox[T]) Send(to *actor.PID, message any) {
	m.outbox.open = append(m.outbox.open, letter{to: to, message: message})
}

// Later is Send for the actor's own work, which runs outside the mailbox, in order.
func (m *Mailbox[T]) Later(work func()) { m.LaterFor(nil, work) }

// LaterFor is Later for work that sends system messages to an actor. It is in order only with other such work for that actor.
func (m *Mailbox[T]) LaterFor(to *actor.PID, work func()) {
	m.outbox.open = append(m.outbox.open, letter{to: to, work: work})
}

// Stop has Proto.Actor stop the actor after this turn. Later turns still reach the handler, without the invoker.
func (m *Mailbox[T]) Stop() {
	m.stopped = true
	m.Later(func() { m.invoker.InvokeSystemMessage(&actor.Stop{}) })
}

func (m *Mailbox[T]) crashed(r *Record[T], recovered any) {
	m.handler.Crashed(&r.Body, recovered)
	if recovered != nil {
		return
	}
	// runtime.Goexit: this goroutine is lost, so another takes its place.
	if r != &m.own {
		r.wake.set()
	}
	go m.drainInBackground()
}

// drainAsCaller runs one round. A caller never flushes the outbox, because a receiver's code could block or panic on its goroutine.
func (m *Mailbox[T]) drainAsCaller() {
	released, mustFlush := m.round()
	if mustFlush {
		go m.outbox.flush()
	}
	if !released {
		go m.drainInBackground()
	}
}

func (m *Mailbox[T]) drainInBackground() {
	for released, mustFlush := false, false; !released; {
		released, mustFlush = m.round()
		if mustFlush && released {
			m.outbox.flush()
		} else if mustFlush {
			go m.outbox.flush()
		}
	}
}

// round runs some queued turns, and releases the mailbox if none is left. With mustFlush, the caller must have the outbox flushed.
func (m *Mailbox[T]) round() (released, mustFlush bool) {
	for range turnsPerRound {
		if m.backlog == nil {
			var count int64
			m.backlog, count = m.gate.take()
			m.taken.Add(count)
		}
		n := m.backlog
		if n == nil {
			// Letters are published while the mailbox is held, which is what keeps them in order.
			mustFlush = m.outbox.publish()
			released = m.gate.release()
			if released || mustFlush {
				return released, mustFlush
			}
			continue
		}
		m.backlog = n.next
		if r, isCall := n.message.(*Record[T]); isCall {
			m.contended++
			m.runTurn(r, m.metered)
			r.wake.set()
		} else {
			m.handler.Wrap(&m.own.Body, n.message, n.sender)
			m.runPosted()
		}
	}
	return false, m.outbox.publish()
}
