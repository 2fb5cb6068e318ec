package shell

import "time"

// oldestWaiters is what an actor publishes for its pools, which cannot ask it in the middle of a turn of their own.
type oldestWaiters struct {
	since      time.Time // of the oldest waiter
	pool       uint64    // whose request that is, or 0
	otherSince time.Time // of the oldest that is not that pool's, or zero
}

func (s *State) publishOldest() {
	if !s.Waiters.Any() || s.Shutdown.children.Len() == 0 {
		if s.actor.oldest.Load() != nil {
			s.actor.oldest.Store(nil)
		}
		return
	}
	var found oldestWaiters
	for r, since := range s.Waiters.All() { // a pool has only a few waiting, so this soon ends
		if found.since.IsZero() {
			found.since, found.pool = since, r.Pool
		}
		if r.Pool == 0 || r.Pool != found.pool {
			found.otherSince = since
			break
		}
	}
	if published := s.actor.oldest.Load(); published == nil || *published != found {
		s.actor.oldest.Store(new(found))
	}
}

// HasOlderWaiter implements backend.Backend.
func (a *Actor) HasOlderWaiter(pool uint64, than time.Time) bool {
	oldest := a.oldest.Load()
	if oldest == nil {
		return false
	}
	since := oldest.since
	if oldest.pool == pool {
		since = oldest.otherSince
	}
	return !since.IsZero() && !since.After(than)
}
