// Package mailbox is the Proto.Actor mailbox of all allot's actors, in which the caller runs the turn.
//
// A typed call that finds the mailbox idle claims it, and runs its turn on its own goroutine: no queue, no switch, no
// allocation. One that finds it busy queues a record and parks on it. Whoever holds the mailbox drains the queue, and
// hands over to a fresh goroutine after a bounded number of turns. Posted messages only enqueue, and never run on
// their sender's goroutine.
package mailbox

import (
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
)

// Handler is an actor whose messages are of type T.
type Handler[T any] interface {
	// Receive passes the Body of each *Record[T] to Handle, and ignores the rest.
	actor.Actor
	// Handle is one turn.
	Handle(*T)
	// Crashed ends a turn that panicked, or that ended its goroutine (recovered is nil).
	Crashed(body *T, recovered any)
	// Deliver gets each message sent to the PID, on the sender's goroutine, and may Post it. Stop comes as a PoisonPill.
	Deliver(message any, sender *actor.PID)
	// Undelivered gets, outside any turn, each message of Send whose target does not exist.
	Undelivered(to *actor.PID, message any)
}

const (
	// Parking costs far more than a turn, so a caller first gives the holder a few chances to finish.
	yieldsBeforeQueueing = 4
	// A caller serves this many others before it goes its way. It also bounds how long replies gather in the outbox.
	turnsPerHolder = 64
)

// Mailbox runs the turns of one actor, one at a time.
type Mailbox[T any] struct {
	gate gate[T]
	_    [64]byte // callers that poll the gate must not steal the holder's cache line

	// These belong to the holder.
	own     Record[T]  // for the caller that claimed the idle mailbox
	backlog *Record[T] // taken from the gate, and not yet run
	stopped bool

	handler Handler[T]
	invoker actor.MessageInvoker
	outbox  outbox
	records sync.Pool
	queued  atomic.Int64
}

// New makes the mailbox of an actor that is not yet spawned.
func New[T any](system *actor.ActorSystem, handler Handler[T]) *Mailbox[T] {
	m := &Mailbox[T]{handler: handler}
	m.outbox.system, m.outbox.undelivered = system, handler.Undelivered
	m.records.New = func() any { return &Record[T]{wake: make(chan struct{}, 1)} }
	// Both are held until Start: a named actor can be sent messages before it has an invoker.
	m.gate.claim()
	m.outbox.gate.claim()
	return m
}

// Spawn starts the actor at the root of its system.
func (m *Mailbox[T]) Spawn(name string) (*actor.PID, error) {
	props := actor.PropsFromProducer(func() actor.Actor { return m.handler }, actor.WithMailbox(func() actor.Mailbox { return adapter[T]{m} }))
	return m.outbox.system.Root.SpawnNamed(props, name)
}

// Begin starts a typed call. Fill the record's Body, Run it, read the Body, and End it, with nothing in between that
// can block or panic: the caller may be holding the mailbox. The Body may be as an earlier call left it.
func (m *Mailbox[T]) Begin() *Record[T] {
	if m.gate.claim() {
		return &m.own
	}
	return m.beginContended()
}

func (m *Mailbox[T]) beginContended() *Record[T] {
	for range yieldsBeforeQueueing {
		runtime.Gosched()
		if m.gate.claim() {
			return &m.own
		}
	}
	return m.record()
}

func (m *Mailbox[T]) record() *Record[T] { return m.records.Get().(*Record[T]) }

// Run returns when the record's turn is over.
func (m *Mailbox[T]) Run(r *Record[T]) {
	if r == &m.own {
		m.turn(r)
	} else {
		m.queueAndPark(r)
	}
}

func (m *Mailbox[T]) queueAndPark(r *Record[T]) {
	r.awaited = true
	m.queued.Add(1)
	if m.gate.push(r) {
		m.drainAsCaller()
	}
	<-r.wake
}

// End finishes a typed call.
func (m *Mailbox[T]) End(r *Record[T]) {
	if r != &m.own {
		m.recycle(r)
	} else if m.outbox.open != nil || !m.gate.release() {
		m.drainAsCaller()
	}
}

// Post queues a turn, and returns at once. It never waits and runs no foreign code, so a turn may call it, on any
// mailbox. The turn comes before that of any call begun afterwards.
func (m *Mailbox[T]) Post(body *T) {
	r := m.record()
	r.Body = *body
	m.queued.Add(1)
	if m.gate.push(r) {
		go m.drainInBackground()
	}
}

// Send puts a message in the outbox. It is for a turn.
func (m *Mailbox[T]) Send(to *actor.PID, message any) { m.outbox.add(letter{to: to, message: message}) }

// Later is Send for work, which runs outside the mailbox, in order with the messages.
func (m *Mailbox[T]) Later(work func()) { m.outbox.add(letter{work: work}) }

// Stop has Proto.Actor stop the actor after this turn. Later turns still reach the handler, without the invoker.
func (m *Mailbox[T]) Stop() {
	m.stopped = true
	m.Later(func() { m.invoker.InvokeSystemMessage(&actor.Stop{}) })
}

func (m *Mailbox[T]) recycle(r *Record[T]) {
	*r = Record[T]{wake: r.wake}
	m.records.Put(r)
}

func (m *Mailbox[T]) turn(r *Record[T]) {
	returned := false
	defer func() {
		if !returned {
			m.crashed(r, recover())
		}
	}()
	if m.stopped {
		m.handler.Handle(&r.Body)
	} else {
		m.invoker.InvokeUserMessage(r)
	}
	returned = true
}

func (m *Mailbox[T]) crashed(r *Record[T], recovered any) {
	m.handler.Crashed(&r.Body, recovered)
	if recovered != nil {
		return
	}
	// runtime.Goexit: this goroutine is lost, so another takes its place.
	if r != &m.own {
		m.complete(r)
	}
	go m.drainInBackground()
}

func (m *Mailbox[T]) complete(r *Record[T]) {
	if r.awaited {
		r.wake <- struct{}{}
	} else {
		m.recycle(r)
	}
}

// A caller never flushes the outbox: a receiver's code could block it, or panic in it.
func (m *Mailbox[T]) drainAsCaller() {
	if m.drain() {
		go m.outbox.flush()
	}
}

func (m *Mailbox[T]) drainInBackground() {
	if m.drain() {
		m.outbox.flush()
	}
}

// drain runs queued turns, and gives up the mailbox. It reports whether the caller must see to a flush of the outbox.
func (m *Mailbox[T]) drain() (mustFlush bool) {
	for range turnsPerHolder {
		if m.backlog == nil {
			m.backlog = m.gate.take()
		}
		if r := m.backlog; r != nil {
			m.backlog = r.next
			m.queued.Add(-1)
			m.turn(r)
			m.complete(r)
			continue
		}
		// Letters are published while the mailbox is held, which is what keeps them in order.
		mustFlush = m.outbox.publish()
		if m.gate.release() {
			return mustFlush
		}
		if mustFlush {
			break
		}
	}
	mustFlush = m.outbox.publish() || mustFlush
	go m.drainInBackground()
	return mustFlush
}
