// Package wire serves the messages of package messages: it turns each into the calls that the typed methods make too, and
// sends its one answer.
package wire

import (
	"cmp"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/blockio"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// Kind is the messages that are particular to a device, a pool or a queue.
type Kind interface {
	// Receive reports whether the message was one of those.
	Receive(from Asker, message any) bool
	// Stats answers GetStats.
	Stats(*shell.Budget) *messages.Stats
}

// Server is the shell.Protocol of an actor. Only turns may call its methods, except Deliver and Undelivered.
type Server struct {
	Answers
	actor       *shell.Actor
	config      *backend.DeviceConfig
	kind        Kind
	connections map[uint64]*connection // by token, which is also the number of the connection's group of owners
	cancellable cancellables
	resizing    int // the Resize messages that have no answer yet
	transfers   transfers
	windows     map[string]*window // by node
	pins        pins
	mappings    mappings
	ties        line.Line[*lending.Waiter]
	lives       snapshots[backend.Holding]
	helds       snapshots[backend.Holding] // with the freed blocks
	waitings    snapshots[backend.Waiter]
	parkedTags  int             // the bytes of the tags of parked requests
	request     request.Request // the one being served, which would otherwise cost a heap allocation
}

// NewServer makes the protocol of an actor.
func NewServer(a *shell.Actor, state *shell.State, kind Kind) *Server {
	s := &Server{
		Answers: Answers{state: state, heldGrants: map[blockio.Party][]*heldGrant{}}, actor: a, config: a.Root().Config(), kind: kind,
		pins:        pins{byToken: map[uint64]*lending.Waiter{}},
		connections: map[uint64]*connection{}, cancellable: cancellables{},
		mappings: newMappings(), windows: map[string]*window{},
	}
	state.Owners.Keep = s.keep
	return s
}

// Deliver implements shell.Protocol.
func (s *Server) Deliver(to *shell.Scope, message any, sender *actor.PID) {
	if m, ok := message.(*messages.Copy); ok {
		s.deliverCopy(to, askerOf(nil, m, sender), m)
	} else {
		to.PostMessage(message, sender)
	}
}

// Undelivered takes back a grant whose receiver has gone.
func (s *Server) Undelivered(to *actor.PID, message any) {
	undo := Undo(message)
	for _, m := range undo {
		s.actor.Root().PostMessage(m, nil)
	}
	if len(undo) > 0 {
		s.config.System.DeadLetter.SendUserMessage(to, message)
	}
}

// Receive implements shell.Protocol.
func (s *Server) Receive(to *shell.Budget, message any, sender *actor.PID) {
	from := askerOf(to, message, sender)
	from.IsTenant = s.isTenant(to.Scope(), from, message)
	to.HasTenant = to.HasTenant || from.IsTenant
	if !s.findBudget(&from, message) || s.kind.Receive(from, message) {
		return
	}
	switch m := message.(type) {
	case *messages.Free:
		s.Conclude(from, s.free(from.Budget, m.GetHandle()))
	case *messages.Cancel:
		s.cancellable.cancel(from)
	case *messages.Read:
		s.read(from, m)
	case *messages.Write:
		s.write(from, m)
	case *blockio.Job:
		s.state.Blocks.Join(m)
	case *messages.Retain:
		s.rekey(from, m.GetHandle(), nil, m.GetConnection(), func(key ledger.Key, owner request.Owner) (ledger.Key, error) {
			return s.state.Books.Retain(key, owner, callstack.Stack{})
		})
	case *messages.Give:
		s.rekey(from, m.GetHandle(), m.GetOwner(), m.GetConnection(), s.state.Books.Give)
	case *messages.FreeOwnedBy:
		s.freeOwnedBy(from, m.GetOwner())
	case *messages.Unpin:
		s.Conclude(from, s.unpin(m.GetPin()))
	case *messages.Locate:
		s.locate(from, m)
	case *messages.Resize:
		s.resize(from, m)
	case *messages.Check:
		s.check(from, m.GetHandle())
	case *messages.GetStats:
		stats := s.kind.Stats(from.Budget)
		stats.Id = from.ID
		s.Reply(from, stats)
	case *messages.GetLive:
		s.getLive(from, m)
	case *messages.GetWaiting:
		s.getWaiting(from, m.GetStart())
	case *messages.Flush:
		s.state.Source.Flush(func(err error) { s.Conclude(from, err) })
	case *messages.Close:
		from.Budget.OnClosed(func(err error) { s.actor.PostAfterStop(func() { s.Conclude(from, err) }) })
		from.Budget.BeginClose()
	case *actor.PoisonPill:
		from.Budget.BeginClose()
	case *actor.Touch:
		s.Reply(from, &actor.Touched{Who: from.Budget.PID()})
	case *messages.Failed, *actor.DeadLetterResponse:
		// These are answers themselves. To answer one with Failed could start an endless exchange between two actors.
	default:
		s.Conclude(from, fmt.Errorf("%w: %v: %s takes no %T", core.ErrInvalid, s.state.Books.Place, from.Budget.Scope().Name(), message))
	}
}

// Crashed implements shell.Protocol.
func (s *Server) Crashed(to *shell.Budget, message any, sender *actor.PID, err error) {
	if job, ok := message.(*blockio.Job); ok {
		s.state.Blocks.Joined(job, err)
	} else {
		s.Conclude(askerOf(to, message, sender), err)
	}
}

func (s *Server) free(in *shell.Budget, h *messages.Handle) error {
	ref, err := in.Resolve(h)
	if err != nil || ref.Key() == 0 {
		return err
	}
	return s.state.Books.Free(ref.Key(), callstack.Stack{})
}

func (s *Server) check(from Asker, h *messages.Handle) {
	ref, err := from.Budget.Resolve(h)
	if err != nil {
		s.Conclude(from, err)
		return
	}
	books := &s.state.Books.Ledger
	block := books.Block(books.Find(ref.Key()))
	s.Reply(from, &messages.Checked{Id: from.ID, HasMemory: block.Size > 0 && !block.Lazy})
}

// rekey answers Retain and Give.
func (s *Server) rekey(from Asker, h *messages.Handle, pid *actor.PID, connection uint64, issue func(ledger.Key, request.Owner) (ledger.Key, error)) {
	if from.PID == nil {
		return
	}
	ref, err := from.Budget.Resolve(h)
	key := ref.Key()
	if err == nil && key != 0 {
		var via request.Owner
		if via, err = s.Via(connection); err == nil {
			key, err = issue(key, via.Or(pid))
		}
	}
	s.replyOrFail(from, &messages.Allocated{Id: from.ID, Handle: ref.WithKey(key).Handle()}, err)
}

// freeOwnedBy begins in this turn, so that it covers exactly the buffers that were granted before the message.
func (s *Server) freeOwnedBy(from Asker, owner *actor.PID) {
	from.Budget.FreeOwnedBy(owner, func(pools []backend.Child, refusal error) {
		freeInPools := func() error { return cmp.Or(refusal, backend.FreeOwnedBy(owner, pools)) }
		s.state.Blocks.Outside(from.party(), freeInPools, func(err error) { s.Conclude(from, err) })
	})
}
