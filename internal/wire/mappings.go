package wire

import (
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/sharedfile"
)

// This file keeps memory that a client may still reach through its mapping of the device's file.
//
// The problem: a lapsed lease or a reset ends a connection, but not the client's process. That may wake and write through its slices.
//
// The rule: the end of a connection ends its waiters at once. Its buffers and its pins stay until the kernel says that the client's
// sharedfile.Mark is free. So do the buffers of any other owner on the client's node that the client has located, if that owner
// was only lost from sight.
//
// For example, a client is paused for a minute. After the lease its buffer is listed as pinned by its mapping. It wakes, learns that the
// connection has ended, and unmaps. The next look at its mark frees the buffer.

// The kernel gives no notice when a lock is dropped, so a mark is looked at again after a pause, which doubles between these two.
const firstLook, latestLook = time.Millisecond, 200 * time.Millisecond

// A mapping is a connection's view of the file, from its first Locate until its mark is free.
type mapping struct {
	client   *actor.PID
	mark     sharedfile.Mark
	detached bool
	lapsed   bool                // the connection has ended
	reaches  map[uint64]struct{} // the groups of owners on its node whose buffers it may have a slice of; 0 is those in no group
	pins     line.Line[*lending.Waiter]
	resumes  []func() // go on with the ends of the owners that it keeps
}

// mappings has those of one device.
type mappings struct {
	byToken map[uint64]*mapping
	byNode  map[string][]*mapping
	pinning map[ledger.BlockID]map[*mapping]int // counts the pins
	lapsed  int
}

func newMappings() mappings {
	return mappings{byToken: map[uint64]*mapping{}, byNode: map[string][]*mapping{}, pinning: map[ledger.BlockID]map[*mapping]int{}}
}

// String names the client for reports.
func (m *mapping) String() string {
	return fmt.Sprintf("the mapping of process %d at %s, whose link is lost", m.mark.Process, m.client.Address)
}

// noteLocate records that an open connection is about to learn where a live handle's bytes are.
func (s *Server) noteLocate(via request.Owner, key ledger.Key) {
	ms, token, node := &s.mappings, via.Group, via.PID.Address
	m := ms.byToken[token]
	if m == nil {
		mark := sharedfile.Mark{Connection: token, Process: s.connections[token].process}
		m = &mapping{client: via.PID, mark: mark, reaches: map[uint64]struct{}{token: {}}}
		ms.byToken[token], ms.byNode[node] = m, append(ms.byNode[node], m)
	}
	if id := s.state.Books.Ledger.OwnerOf(key); id != 0 {
		if owner := s.state.Owners.Who(id); owner.PID.Address == node {
			m.reaches[owner.Group] = struct{}{}
		}
	}
}

// noteDetach records that a client has given up a connection's buffers of its own will, so its other mappings do not keep them.
func (s *Server) noteDetach(token uint64) {
	if own := s.mappings.byToken[token]; own != nil {
		own.detached = true
	}
	if c := s.connections[token]; c != nil {
		for _, m := range s.mappings.byNode[c.client.Address] {
			if m.mark.Connection != token {
				delete(m.reaches, token)
			}
		}
	}
}

func (s *Server) isHeld(m *mapping) bool { return m.mark.IsHeld(s.config.File.OSFile(), m.detached) }

// keep is the owners.Keep of the actor.
func (s *Server) keep(lost request.Owner, resume func()) (keeper fmt.Stringer) {
	for _, m := range s.mappings.byNode[lost.PID.Address] {
		if _, reaches := m.reaches[lost.Group]; reaches && s.isHeld(m) {
			m.resumes = append(m.resumes, resume)
			return m
		}
	}
	return nil
}

// lapse follows the end of a connection.
func (s *Server) lapse(token uint64) {
	if m := s.mappings.byToken[token]; m != nil {
		m.lapsed = true
		s.mappings.lapsed++
		s.awaitUnmapped(m, firstLook)
	}
}

// awaitUnmapped lets go of all that a lapsed mapping keeps, as soon as its mark is free.
func (s *Server) awaitUnmapped(m *mapping, pause time.Duration) {
	if s.isHeld(m) {
		s.state.Timers.After(pause, func() { s.awaitUnmapped(m, min(2*pause, latestLook)) })
		return
	}
	ms, node := &s.mappings, m.client.Address
	ms.lapsed--
	delete(ms.byToken, m.mark.Connection)
	ms.byNode[node] = slices.DeleteFunc(ms.byNode[node], func(other *mapping) bool { return other == m })
	if len(ms.byNode[node]) == 0 {
		delete(ms.byNode, node)
	}
	s.state.Waiters.EndLine(&m.pins)
	for _, resume := range m.resumes {
		resume()
	}
}

func (ms *mappings) countPin(m *mapping, block ledger.BlockID, change int) {
	if ms.pinning[block] == nil {
		ms.pinning[block] = map[*mapping]int{}
	}
	counts := ms.pinning[block]
	counts[m] += change
	if counts[m] == 0 {
		delete(counts, m)
	}
	if len(counts) == 0 {
		delete(ms.pinning, block)
	}
}

// PinnedBy implements shell.Protocol.
func (s *Server) PinnedBy(block ledger.BlockID) string {
	for m := range s.mappings.pinning[block] {
		if m.lapsed {
			return m.String()
		}
	}
	return ""
}
