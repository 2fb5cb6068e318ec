package wire

import (
	"fmt"
	"math"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/blockio"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// This file keeps a tenant within its share.
//
// A tenant is whoever sends to the PID of a share or claim, from another node or through a connection. It reaches that budget and those
// inside it. Everybody else is the operator: code in the device's process, and whoever sends to the device's own PID.

// isTenant reports whether a message that was sent to a scope is a tenant's. It does not wait.
func (s *Server) isTenant(to *shell.Scope, from Asker, message any) bool {
	if to == s.actor.Root() {
		return false
	}
	if _, attaches := message.(*messages.Attach); attaches {
		return true
	}
	m, mayName := message.(interface{ GetConnection() uint64 })
	return mayName && m.GetConnection() != 0 || s.IsRemote(from)
}

// sourceOf gives the source of a Copy that was sent to a scope. issuer is the actor in whose turn the source is resolved.
func (s *Server) sourceOf(to *shell.Scope, from Asker, m *messages.Copy, issuer *shell.Actor) *blockio.Side {
	src := issuer.Root().Side(m.GetSrc(), 0, m.GetSrc().GetSize(), math.MaxInt)
	switch {
	case m.GetSrcConnection() != 0:
		src.Resolve = func() (handle.Ref, error) {
			return issuer.Authorize(&messages.Transfer{Handle: m.GetSrc(), Connection: m.GetSrcConnection()})
		}
	case !s.isTenant(to, from, m):
	case issuer == s.actor:
		src = to.Side(m.GetSrc(), 0, m.GetSrc().GetSize(), math.MaxInt)
	case !issuer.IsPoolWithin(to):
		src.Resolve = func() (handle.Ref, error) {
			return handle.Ref{}, fmt.Errorf("%w: %v: the source is not a handle that %s has out", core.ErrFreed, s.config.Place, to.Name())
		}
	}
	return src
}
