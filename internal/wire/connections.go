package wire

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/sharedfile"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/timers"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// This file is the server's side of actors.Connect.
//
// The problem: a client on another node may vanish with buffers out. A watch reports a client that was killed, but not one
// whose messages have merely stopped coming.
//
// The rule: a connection owns what is allocated through it, and expires unless the client keeps sending Renew. The silence
// is counted in ticks, and each tick is started by the turn of the one before.
//
// For example, a client that is silent for a lease of 10 s, and two more ticks of a second, loses its buffers. But if this
// process is paused for a minute, that costs the client one tick and not sixty, so its queued Renew still comes in time.

const mostConnections = 1 << 16

// A connection is one attached client. The actors on the client's node that it names as owners form a group that ends with
// it.
type connection struct {
	client   *actor.PID
	budget   *shell.Budget
	process  int // the id of the client's
	nextTick timers.Timer
	silence  time.Duration // the sum of the ticks since the last Renew
}

// ReceiveConnection serves Attach, Renew and Detach, and reports whether the message was one of those.
func (s *Server) ReceiveConnection(from Asker, message any) bool {
	switch m := message.(type) {
	case *messages.Attach:
		s.attach(from, m)
	case *messages.Renew:
		clock := transfer.CatchUp(transfer.Instant(m.GetSent()))
		s.replyOrFail(from, &messages.Done{Id: from.ID, Clock: int64(clock)}, s.renew(m.GetConnection()))
	case *messages.Detach:
		s.noteDetach(m.GetConnection())
		s.state.Owners.EndGroup(m.GetConnection())
		s.state.Waiters.AfterEndings(func() { s.Conclude(from, nil) })
	default:
		return false
	}
	return true
}

// Version numbers the protocol. It rises with each change that a node of the version before would misread: such a node ends
// the link on a message that it does not know, and drops an unknown field in silence.
const Version = 2

// CheckVersion refuses the version that a peer gave in Attach or Attached, unless it is ours. Version 1 had no such field.
func CheckVersion(system *actor.ActorSystem, peer *actor.PID, version uint32) error {
	if version == Version {
		return nil
	}
	return fmt.Errorf("%w: %s speaks version %d of the protocol, and %s version %d; build both with the same release of allot",
		core.ErrInvalid, peer.Address, max(version, 1), system.Address(), Version)
}

func (s *Server) attach(from Asker, m *messages.Attach) {
	if s.IsRemote(from) {
		if err := CheckVersion(s.config.System, from.PID, m.GetVersion()); err != nil {
			s.Conclude(from, err)
			return
		}
	}
	token := rand.Uint64() | 1
	client := request.Owner{PID: from.PID, Group: token}
	if err := cmp.Or(from.Budget.Refusal, s.state.Books.CheckOwner(client)); err != nil || from.PID == nil {
		s.Conclude(from, err)
		return
	}
	if len(s.connections)+s.mappings.lapsed >= mostConnections {
		s.Conclude(from, fmt.Errorf("%w: %v: %d connections are open, the most allowed", core.ErrOutOfMemory, s.state.Books.Place, mostConnections))
		return
	}
	c := &connection{client: from.PID, budget: from.Budget, process: int(m.GetProcess())}
	s.tickLater(token, c)
	s.connections[token] = c
	s.state.Owners.OpenGroup(client, s.disconnected(), func() {
		c.nextTick.Stop()
		delete(s.connections, token)
		s.lapse(token)
	})
	config, terms := s.config, from.Budget.Scope().Terms()
	name, incarnation := s.state.Identity()
	attached := &messages.Attached{
		Id: from.ID, Connection: token, Issuer: name, Incarnation: incarnation, System: config.System.ID,
		Kind: config.Place.Kind, Index: int64(config.Place.Index), Limit: terms.Limit, Unit: int64(config.Unit),
		Version: Version, Defaults: request.WithOptions(new(messages.Alloc), &terms.Defaults),
		Lease: durationpb.New(leaseOf(config.System)), Clock: int64(transfer.Now()),
	}
	if config.File != nil {
		path, _ := sharedfile.Path(config.File.OSFile()) // an identity with no path tells the client that the file was removed
		attached.File, attached.FileIdentity = fitText(path), sharedfile.Identity(config.File.OSFile())
	}
	if !from.Budget.IsRoot() {
		attached.BudgetKind = from.Budget.Scope().Kind()
	}
	s.Reply(from, attached)
}

func (s *Server) renew(token uint64) error {
	c := s.connections[token]
	if c == nil {
		return s.disconnected()
	}
	c.silence = 0
	s.tickLater(token, c)
	return nil
}

func (s *Server) tickLater(token uint64, c *connection) {
	lease := leaseOf(s.config.System)
	tick := RenewalInterval(lease)
	s.state.Timers.Set(&c.nextTick, tick, func() {
		c.silence += tick
		if c.silence < LongestSilence(lease) {
			s.tickLater(token, c)
		} else {
			s.state.Owners.EndGroup(token)
		}
	})
}

func (s *Server) disconnected() error {
	return fmt.Errorf("%w: %v: the connection has ended, and its buffers were freed", core.ErrDevice, s.state.Books.Place)
}

// Via gives the connection that a token names, as the owner of what is asked through it. Token 0 gives the zero Owner.
func (s *Server) Via(token uint64) (request.Owner, error) {
	if token == 0 {
		return request.Owner{}, nil
	}
	c := s.connections[token]
	if c == nil {
		return request.Owner{}, s.disconnected()
	}
	return request.Owner{PID: c.client, Group: token}, nil
}

// Authorize implements shell.Protocol.
func (s *Server) Authorize(t *messages.Transfer) (handle.Ref, error) {
	c := s.connections[t.GetConnection()]
	if c == nil {
		return handle.Ref{}, s.disconnected()
	}
	return c.budget.Resolve(t.GetHandle())
}
