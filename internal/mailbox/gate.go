package mailbox

import (
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
)

// A gate says idle or busy, and heads the queue of whoever came while it was busy. Its holder must empty the queue
// before it can let go, so nothing queued is ever left behind. The state is a word of its own, because the compiler
// inlines an atomic on a number, and not one on a pointer.
type gate struct {
	state  atomic.Int32
	newest atomic.Pointer[node]
}

const (
	idle = iota
	held
	contended // held, and something may be queued
)

// A node is one message in a queue.
type node struct {
	next    *node
	message any
	sender  *actor.PID
}

// tryHold makes the caller the holder of an idle gate, and reports whether it could.
func (g *gate) tryHold() bool { return g.state.Load() == idle && g.state.CompareAndSwap(idle, held) }

// release fails if anything may be queued.
func (g *gate) release() bool { return g.state.CompareAndSwap(held, idle) }

// push queues n. If the gate was idle it reports true, and the caller now holds it.
func (g *gate) push(n *node) bool {
	for n.next = g.newest.Load(); !g.newest.CompareAndSwap(n.next, n); {
		n.next = g.newest.Load()
	}
	return g.state.Load() != contended && g.state.Swap(contended) == idle
}

// take gives the holder all that is queued, oldest first, and how many that is.
func (g *gate) take() (oldest *node, count int64) {
	g.state.Store(held)
	for n := g.newest.Swap(nil); n != nil; count++ {
		n.next, oldest, n = oldest, n, n.next
	}
	return oldest, count
}
