package wire

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// Opened answers a message that made a share or claim.
func (s *Server) Opened(from Asker, opened *shell.Budget) {
	opened.Publish()
	s.Reply(from, &messages.Opened{Id: from.ID, Pid: opened.PID(), Budget: opened.Serial, Limit: opened.Scope().Terms().Limit})
}

// findBudget points from at the share or claim that the message's Budget field names, if it names one. If that budget has
// closed, findBudget answers the message and reports false.
func (s *Server) findBudget(from *Asker, message any) bool {
	m, mayName := message.(interface{ GetBudget() uint64 })
	if !mayName || m.GetBudget() == 0 {
		return true
	}
	if named := s.state.Find(m.GetBudget()); named != nil && named.IsWithin(&from.Budget.Budget) {
		from.Budget = named
		return true
	}
	switch message.(type) {
	case *messages.Close:
		s.Conclude(*from, nil)
	case *messages.Check:
		s.Conclude(*from, s.state.Books.Stale())
	default:
		s.Conclude(*from, fmt.Errorf("%w: %v: the share or claim is gone from %s", core.ErrClosed, s.state.Books.Place, from.Budget.Scope().Name()))
	}
	return false
}
