package wire

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// Opened answers a message that made a share or claim.
func (s *Server) Opened(from Asker, scope *shell.Scope) {
	scope.Publish()
	s.Reply(from, &messages.Opened{Id: from.ID, Pid: scope.PIDInTurn(), Budget: scope.Serial(), Limit: scope.Lineage().Limit})
}

// findBudget makes the share or claim that a message names the one that was asked. If that is gone, it answers the message.
func (s *Server) findBudget(from *Asker, message any) bool {
	m, mayName := message.(interface{ GetBudget() uint64 })
	if !mayName || m.GetBudget() == 0 {
		return true
	}
	if named := s.state.Find(m.GetBudget()); named != nil && named.Lineage().IsWithin(from.Scope.Lineage()) {
		from.Scope = named
		return true
	}
	switch message.(type) {
	case *messages.Close:
		s.Conclude(*from, nil)
	case *messages.Check:
		s.Conclude(*from, s.state.Books.Stale())
	default:
		s.Conclude(*from, fmt.Errorf("%w: %v: the share or claim is gone from %s", core.ErrClosed, s.state.Books.Place, from.Scope.Name()))
	}
	return false
}
