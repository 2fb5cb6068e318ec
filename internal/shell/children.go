package shell

import (
	"time"

	"github.com/allot/allot/internal/backend"
)

// This file keeps a budget's children, which are its pools and queues, and tells them who is waiting at their device.
//
// The problem: a busy pool hands each freed buffer to its own next waiter, and so could starve a request at the device for
// ever. The pool decides in a turn of its own, which may not wait for an answer from the device.
//
// The rule: after each turn, the device publishes the age of the oldest request that lacks room in each scope. A pool reads
// that without a turn, and gives a buffer above its Keep back if somebody else has waited longer than its own next waiter.
//
// For example, an Alloc has waited at the device since 10:00, and the pool's next waiter came at 10:01. The pool gives the
// next freed buffer to the device. The pool's own request to grow does not count, or the pool would yield to itself.

// AddChild makes a pool or queue close with this scope, which waits for it.
func (s *Scope) AddChild(child backend.Child) error {
	return s.Do(func(b *Budget) error {
		if b.Refusal != nil {
			return b.Refusal
		}
		for outer := &b.Budget; outer != nil; outer = outer.Parent() {
			budgetOf(outer).children.Add(child)
			budgetOf(outer).publishOldest()
		}
		return nil
	})
}

// RemoveChild undoes AddChild, and does not wait.
func (s *Scope) RemoveChild(child backend.Child) {
	s.Post(func(b *Budget) {
		for outer := &b.Budget; outer != nil; outer = outer.Parent() {
			budgetOf(outer).children.Remove(child)
		}
		b.State.Books.Budgets.NoteEmptied(&b.Budget)
	})
}

// oldestWaiters sums up the requests that lack room in one scope.
type oldestWaiters struct {
	since      time.Time // of the oldest waiter
	pool       uint64    // the pool that made the oldest request, or 0
	otherSince time.Time // of the oldest waiter that is not from that pool, or zero
	share      *Scope    // the share that they are in, which is the first in the order of service
}

func (b *Budget) publishOldest() {
	var found oldestWaiters
	if b.children.Len() > 0 {
		oldest, other := b.State.Waiters.Lacking(&b.Budget)
		if oldest != nil {
			found.since, _ = oldest.Arrival()
			found.pool, found.share = oldest.Request.Pool, budgetOf(oldest.Budget).Scope().share()
		}
		if other != nil {
			found.otherSince, _ = other.Arrival()
		}
	}
	switch published := &b.Scope().oldest; {
	case found.share == nil && published.Load() != nil:
		published.Store(nil)
	case found.share != nil && (published.Load() == nil || *published.Load() != found):
		published.Store(new(found))
	}
}

// share gives the scope whose queue orders this scope's requests: a claim's parent, or else the scope itself.
func (s *Scope) share() *Scope {
	if s.terms.IsClaim {
		return s.parent()
	}
	return s
}

// NeedsBack implements backend.Backend. If a request of another share waits, the pool gives back whatever that request's
// age, because only the device knows which share is next.
func (s *Scope) NeedsBack(pool uint64, than time.Time) bool {
	for outer := s; outer != nil; outer = outer.parent() {
		oldest := outer.oldest.Load()
		if outer.lowering.Load() || oldest != nil && (oldest.share != s.share() || oldest.hasOlder(pool, than)) {
			return true
		}
	}
	return false
}

func (o *oldestWaiters) hasOlder(pool uint64, than time.Time) bool {
	since := o.since
	if o.pool == pool {
		since = o.otherSince
	}
	return !since.IsZero() && !since.After(than)
}
