package mailbox

import "sync/atomic"

// A gate is one atomic word that says idle or busy, and heads the queue of whoever came while it was busy. Its holder
// must empty the queue before it can let go, so nothing queued is ever left behind.
type gate[T any] struct {
	word atomic.Pointer[Record[T]] // nil: idle; &busy: held; else held, and the newest of a chain that ends at &busy
	busy Record[T]
}

// A Record is one message in a queue.
type Record[T any] struct {
	Body T
	next *Record[T]
	wake chan struct{} // has room for one signal
	// Its sender is parked on wake, and reads Body afterwards.
	awaited bool
}

func (g *gate[T]) claim() bool { return g.word.Load() == nil && g.word.CompareAndSwap(nil, &g.busy) }

// release fails if anything is queued.
func (g *gate[T]) release() bool { return g.word.CompareAndSwap(&g.busy, nil) }

// push queues r. If the gate was idle it reports true, and the caller now holds it.
func (g *gate[T]) push(r *Record[T]) bool {
	for {
		head := g.word.Load()
		if r.next = head; head == nil {
			r.next = &g.busy
		}
		if g.word.CompareAndSwap(head, r) {
			return head == nil
		}
	}
}

// take gives the holder all that is queued, oldest first.
func (g *gate[T]) take() (oldest *Record[T]) {
	for r := g.word.Swap(&g.busy); r != &g.busy; {
		r.next, oldest, r = oldest, r, r.next
	}
	return oldest
}
