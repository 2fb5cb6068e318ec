package wire

import (
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
)

// This file ends a message that waits: by a Cancel that names it, or by the end of its connection.

// AskerKey tells apart the open requests of all senders.
type AskerKey struct {
	address, name string
	id            uint64
}

// Key gives the one of this request.
func (a Asker) Key() AskerKey { return AskerKey{a.PID.GetAddress(), a.PID.GetId(), a.ID} }

// A canceller is a message that waits: a parked request, or a Resize.
type canceller interface{ cancel() }

// cancellables has the messages that a Cancel can name. A sender may give several the same id, so each key has a line.
type cancellables map[AskerKey]*line.Line[canceller]

func (c cancellables) add(from Asker, entry *line.Entry[canceller], waiting canceller) {
	if c[from.Key()] == nil {
		c[from.Key()] = new(line.Line[canceller])
	}
	c[from.Key()].Join(entry, waiting)
}

// remove does nothing for an entry that was never added.
func (c cancellables) remove(from Asker, entry *line.Entry[canceller]) {
	if withID := entry.Line(); withID != nil && withID.Len() == 1 {
		delete(c, from.Key())
	}
	entry.Leave()
}

// cancel ends the oldest message that has the sender and the id of a Cancel.
func (c cancellables) cancel(from Asker) {
	if withID := c[from.Key()]; withID != nil && from.PID != nil {
		withID.Oldest().Value.cancel()
	}
}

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
	if t.waiter != nil {
		s.state.Waiters.Dismiss(t.waiter)
	}
}
