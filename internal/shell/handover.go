package shell

import "time"

// besideLine serves a call to a pool whose waiters may stand in a line, and reports whether it has. If it has not, the line is empty.
// lending/handover.go has the rule.
func (h *handler) besideLine(c *call) (done bool) {
	s := &h.state
	if c.op == opRequest && h.lineUp(c) {
		return true
	}
	if !s.Waiters.HasLine() {
		return false
	}
	done = c.op == opFree // any other call needs the waiters in the queue
	if done {
		c.err = s.Books.Free(c.key, c.stack)
		if s.Books.Queue.Len() > 0 {
			s.settle()
		}
		s.putSpent()
		if w, key := s.Waiters.HandOver(time.Now()); w != nil {
			c.blocked, c.key = w.Reply.(*blockedCall), key
		}
	}
	if s.Waiters.HasLine() && (!done || !h.mayLineUp()) {
		s.Waiters.QueueTheLine()
	}
	if !s.isSettled() {
		s.settle()
	}
	return done
}

func (h *handler) mayLineUp() bool {
	s := &h.state
	return s.leases.allowed && s.Books.Root.Refusal == nil && h.config.IsExhausted() && s.Waiters.MayLineUp()
}

func (h *handler) lineUp(c *call) bool {
	s, r := &h.state, &c.request
	if !r.Wait || !c.isPlain() || !h.mayLineUp() || s.Source.Admit(r) != nil {
		return false
	}
	now := time.Now()
	c.key, c.err, c.blocked = 0, nil, (*Actor)(h).newBlockedCall(now)
	w := &c.blocked.waiter
	w.Budget, w.Request = s.Books.Root, *r
	s.Waiters.LineUp(w, now)
	return true
}
