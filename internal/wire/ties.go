package wire

import (
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
)

// A tie cancels a message that waits when its connection ends, since nobody is then left to take the answer or to send Cancel.
// It is a waiter that the connection owns. The zero tie is not tied.
type tie struct{ waiter *lending.Waiter }

// tieTo ties a message to a connection, unless that is the zero Owner.
func (s *Server) tieTo(via request.Owner, waiting canceller) tie {
	if via.PID == nil {
		return tie{}
	}
	w := &lending.Waiter{Request: request.Request{Via: via}, Reply: lending.OnAnswer(waiting.cancel)}
	s.state.Waiters.ParkIn(&s.ties, w)
	return tie{w}
}

// untie is for a message that has its answer.
func (s *Server) untie(t tie) {
	if t.waiter != nil && t.waiter.Parked() {
		t.waiter.Reply = lending.OnAnswer(func() {})
		s.state.Waiters.AnswerIn(t.waiter, 0, nil)
	}
}
