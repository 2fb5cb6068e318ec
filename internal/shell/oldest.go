package shell

import (
	"time"

	"github.com/allot/allot/internal/admission"
)

// oldestWaiters is who lacks room in a scope. It is published for pools, which cannot ask in the middle of a turn of their own.
type oldestWaiters struct {
	since      time.Time // of the oldest waiter
	pool       uint64    // whose request that is, or 0
	otherSince time.Time // of the oldest that is not that pool's, or zero
	share      *Scope    // in which they all wait, or nil if that differs
}

func (o *oldestWaiters) include(since time.Time, pool uint64, share *Scope) {
	if o.since.IsZero() {
		o.share = share
	} else if o.share != share {
		o.share = nil
	}
	isOther := pool == 0 || pool != o.pool
	switch {
	case o.since.IsZero() || since.Before(o.since):
		if isOther {
			o.otherSince = o.since
		}
		o.since, o.pool = since, pool
	case isOther:
		o.otherSince = admission.Earliest(o.otherSince, since)
	}
}

func (s *State) publishOldest() {
	if len(s.lacking) == 0 && s.actor.root.budget.children.Len() == 0 {
		return
	}
	for scope := range s.lacking {
		s.lacking[scope] = oldestWaiters{}
	}
	for budget, w := range s.Waiters.Lacking() {
		scope := budgetOf(budget).Scope()
		found := s.lacking[scope]
		since, _ := w.Arrival()
		found.include(since, w.Request.Pool, budgetOf(w.Budget).Scope().share())
		s.lacking[scope] = found
	}
	for scope, found := range s.lacking {
		if found.since.IsZero() {
			delete(s.lacking, scope)
			scope.oldest.Store(nil)
		} else if published := scope.oldest.Load(); published == nil || *published != found {
			scope.oldest.Store(new(found))
		}
	}
}

// share gives the scope in whose order the requests of this one wait.
func (s *Scope) share() *Scope {
	if s.terms.IsClaim {
		return s.parent()
	}
	return s
}

// NeedsBack implements backend.Backend. Between shares, the device decides who gets the buffer next.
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
