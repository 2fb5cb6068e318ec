package shell

import "time"

// This file is the short way through an exhausted pool, in which a Free hands its buffer straight to the first waiter. It takes less
// than half the time of the way through admission's queue. lending/handover.go has the line in which those waiters stand.

// besideLine serves a request that may join the line, or a Free while there is a line, and reports whether it has. Before any
// other call it moves the line to the queue, so no other handler knows of the line.
func (h *handler) besideLine(c *call) (done bool) {
	switch s := &h.state; {
	case c.op == opRequest && c.request.Wait && c.isPlain() && h.mayHaveLine() && s.Source.Admit(&c.request) == nil:
		h.lineUp(c)
		return true
	case s.Waiters.HasLine() && c.op == opFree:
		h.freeAndHandOver(c)
		return true
	case s.Waiters.HasLine():
		s.Waiters.QueueTheLine()
		s.settle()
	}
	return false
}

// mayHaveLine reports that only a Free can serve a plain request, and that the line would serve those in the right order.
func (h *handler) mayHaveLine() bool {
	s := &h.state
	return s.leases.allowed && s.Books.Root.Refusal == nil && h.config.IsExhausted() && s.Waiters.MayLineUp()
}

func (h *handler) lineUp(c *call) {
	s, now := &h.state, time.Now()
	c.key, c.err, c.blocked = 0, nil, (*Actor)(h).newBlockedCall(now)
	w := &c.blocked.waiter
	w.Budget, w.Request = s.Books.Root, c.request
	s.Waiters.LineUp(w, now)
}

// freeAndHandOver leaves the waiter that got the buffer in c.heir, for the caller of Free to wake.
func (h *handler) freeAndHandOver(c *call) {
	s := &h.state
	c.err = s.Books.Free(c.key, c.stack)
	if s.Books.Queue.Len() > 0 { // those in the queue came first
		s.settle()
	}
	s.putSpent()
	if w, key := s.Waiters.HandOver(time.Now()); w != nil {
		c.heir, c.key = w.Reply.(*blockedCall), key
	}
	if s.Waiters.HasLine() && !h.mayHaveLine() {
		s.Waiters.QueueTheLine()
	}
	s.settle()
}
