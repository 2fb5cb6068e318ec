package mailbox

import "sync"

// A signal wakes one goroutine, and can be used again. It is no channel, since that would belong to the bubble of
// testing/synctest in which it was made.
type signal struct {
	mu    sync.Mutex
	cond  sync.Cond
	isSet bool
}

func (s *signal) set() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isSet = true
	s.cond.Signal()
}

func (s *signal) wait() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cond.L = &s.mu
	for !s.isSet {
		s.cond.Wait()
	}
	s.isSet = false
}
