package shell

import (
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/blockio"
	"github.com/allot/allot/internal/checks"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/owners"
	"github.com/allot/allot/messages"
)

// Source is what is particular to a kind of actor. Its methods are called in turns.
type Source interface {
	lending.Source
	// IsBalanced reports that Balance would do nothing while nobody waits. Each turn asks, so it must be quick.
	IsBalanced() bool
	// Balance runs once the waiters have had their chance. It starts or stops background tasks to match the demand, and
	// gives the time by which it must be called again, or the zero time. refusal is set once nothing more is lent.
	Balance(demand admission.Demand, refusal error, now time.Time) time.Time
	// MayLease reports whether a block may be lent ahead now.
	MayLease() bool
	// Flush gives back idle memory, and calls done in this turn or a later one.
	Flush(done func(error))
	// Finish gives back everything, once nothing is lent. Until it is done, each turn calls it again.
	Finish() (done bool, err error)
	// Describe fills in the source's part of a report.
	Describe(r *backend.Report, detailed bool)
	// Site gives the address at which a report draws a block.
	Site(*ledger.Block) uintptr
	// Label gives the tag under which a live handle is reported.
	Label(key ledger.Key, tag string) string
}

// State is the inside of an actor.
type State struct {
	Source  Source
	Books   lending.Books
	Waiters lending.Waiters
	Blocks  blockio.Blocks
	Works   blockio.Works
	Owners  *owners.Registry

	actor      *Actor
	leases     leases
	alarm      alarm
	emptied    []*Scope                 // shares and claims that may now finish closing
	lacking    map[*Scope]oldestWaiters // as published
	published  map[uint64]*Scope        // by serial
	lastSerial uint64
	settling   bool
}

func (s *State) init(a *Actor) {
	config := &a.config
	s.actor, s.alarm.actor, s.lacking = a, a, map[*Scope]oldestWaiters{}
	s.published = map[uint64]*Scope{}
	s.Owners = owners.NewRegistry(config.System, owners.Hooks{
		Post: a.Post, Later: a.box.LaterFor,
		Ended: func(id ledger.Owner, name string, cause error) { s.Waiters.EndOwner(id, name, cause) },
	})
	queue := admission.NewQueue(&a.Account.Budget, admission.Config{Limit: config.Capacity, Page: config.Page, Unit: int64(config.PoolSize)})
	s.Books.Init(lending.Config{Place: config.Place, Name: config.Name, Owners: s.Owners, Root: &a.Account, Queue: queue, Table: a.table})
	if misuse := config.Checks; misuse != nil {
		s.Books.Checks = checks.NewBook(config.Place, func(err error) { a.box.Later(func() { runReport(misuse, err) }) })
	}
	s.leases.init(a)
	s.Waiters = lending.NewWaiters(&s.Books, config.MaxWaiters)
	s.Blocks = blockio.New(&s.Books, &s.Waiters, (*issuer)(a), a.Post)
	s.Works = blockio.NewWorks(&s.Blocks)
	s.Books.Works = &s.Works
}

// Send puts a message in the outbox.
func (s *State) Send(to *actor.PID, message any) { s.actor.box.Send(to, message) }

// Identity gives what a messages.Handle knows this actor by.
func (s *State) Identity() (name string, incarnation uint64) { return (*issuer)(s.actor).Identity() }

// Ref gives all of a block that this actor has lent.
func (s *State) Ref(key ledger.Key, size int) handle.Ref { return handle.Whole(s.actor.id, key, size) }

// Resolve checks a handle that came from outside, and must be of a scope.
func (s *State) Resolve(in *Scope, h *messages.Handle) (handle.Ref, error) {
	if h == nil {
		return handle.Ref{}, fmt.Errorf("%w: %v: no handle", core.ErrInvalid, s.Books.Place)
	}
	key := ledger.Key(h.Key)
	id := s.Books.Ledger.Find(key)
	block := s.Books.Ledger.Block(id)
	if h.Incarnation != s.actor.incarnation || h.Issuer != s.Books.Name || id == 0 && key != 0 || block.ForPool || id != 0 && !in.covers(block) {
		return handle.Ref{}, s.Books.Stale()
	}
	if key == 0 && h.Size == 0 {
		empty := handle.Empty(s.actor.id, uint64(h.Offset))
		if of := s.Find(empty.Budget()); of != nil && !of.lineage.IsWithin(&in.lineage) {
			return handle.Ref{}, s.Books.Stale()
		}
		return empty, nil
	}
	ref, err := s.Ref(key, block.Size).Narrow(h.Offset, h.Size)
	if err != nil {
		return handle.Ref{}, s.Books.Stale()
	}
	return ref, nil
}

// Find gives the scope that was published with a serial, or nil if that has closed. The root's serial is 0.
func (s *State) Find(serial uint64) *Scope {
	if serial == 0 {
		return &s.actor.Scope
	}
	return s.published[serial]
}

// isSettled reports that settle would do nothing. It reads the state itself, so no handler has to ask for a settle.
func (s *State) isSettled() bool {
	return s.Waiters.IsQuiet() && !s.Books.HasSpent() && !s.Waiters.HasUnpinned() && len(s.emptied)|len(s.lacking) == 0 && s.Books.Root.Refusal() == nil &&
		s.Source.IsBalanced()
}

// settle ends a turn by doing all that its changes have made possible.
func (s *State) settle() {
	s.settling = true
	for s.Waiters.HasUnpinned() {
		s.actor.remember(s.Waiters.ServeUnpinned())
	}
	now := time.Now()
	ended := s.Waiters.EndSome(now)
	for s.Books.HasSpent() {
		s.actor.remember(s.Books.PutSpent())
	}
	for _, done := range ended {
		done()
	}
	s.actor.remember(s.Works.ReleaseForWaiters())
	serveBy := s.Waiters.Serve(now)
	s.alarm.ringBy(admission.Earliest(serveBy, s.Source.Balance(s.Books.Queue.Demand(), s.Books.Root.Refusal(), now)), now)
	s.publishOldest()
	for len(s.emptied) > 0 {
		scope := s.emptied[len(s.emptied)-1]
		s.emptied = s.emptied[:len(s.emptied)-1]
		scope.finishIfIdle()
	}
	s.actor.finishIfIdle()
	s.settling = false
}
