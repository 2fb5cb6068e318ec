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
}

func (o *oldestWaiters) include(since time.Time, pool uint64) {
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
	if len(s.lacking) == 0 && s.actor.children.Len() == 0 {
		return
	}
	for scope := range s.lacking {
		s.lacking[scope] = oldestWaiters{}
	}
	for account, w := range s.Waiters.Lacking() {
		found := s.lacking[ScopeOf(account)]
		since, _ := w.Arrival()
		found.include(since, w.Request.Pool)
		s.lacking[ScopeOf(account)] = found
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

// HasOlderWaiter implements backend.Backend. It does not wait.
func (s *Scope) HasOlderWaiter(pool uint64, than time.Time) bool {
	for ; s != nil; s = s.parent {
		oldest := s.oldest.Load()
		if oldest == nil {
			continue
		}
		since := oldest.since
		if oldest.pool == pool {
			since = oldest.otherSince
		}
		if !since.IsZero() && !since.After(than) {
			return true
		}
	}
	return false
}
