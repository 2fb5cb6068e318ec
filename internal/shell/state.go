package shell

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/blockio"
	"github.com/allot/allot/internal/checks"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/owners"
	"github.com/allot/allot/internal/timers"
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

// State is the inside of an actor. Only a turn is handed it.
type State struct {
	Source  Source
	Books   lending.Books
	Waiters lending.Waiters
	Blocks  blockio.Blocks
	Owners  *owners.Registry
	Timers  timers.Schedule
	// Hits recalls the hits on caches that were taken without a turn. It is nil while there can be none.
	Hits func()

	actor     *Actor
	leases    leases
	nextTurn  timers.Timer       // the earlier of the times by which the waiters and the source want another turn
	published map[uint64]*Budget // by serial
	settling  bool
}

func (s *State) init(a *Actor) {
	config := &a.config
	s.actor = a
	s.Timers.Post, s.Timers.Run = a.Post, a.run
	s.published = map[uint64]*Budget{}
	s.Owners = owners.NewRegistry(config.System, owners.Hooks{
		Post: a.Post, Later: a.box.LaterFor, After: s.Timers.After,
		Ended: s.Waiters.EndOwner,
	})
	root := &a.root.budget.Budget
	queue := admission.NewQueue(root, admission.Config{Limit: config.Capacity, Page: config.Granule, Grain: config.Page, Unit: int64(config.PoolSize)})
	s.Books.Init(lending.Config{Place: config.Place, Name: config.Name, Owners: s.Owners, Root: root, Queue: queue, Table: a.table})
	if misuse := config.Checks; misuse != nil {
		s.Books.Checks = checks.NewBook(config.Place, func(err error) { a.box.Later(func() { runReport(misuse, err) }) })
	}
	if config.Stacks {
		s.Books.Now = time.Now
	}
	s.leases.init(a)
	s.Waiters = lending.NewWaiters(&s.Books, config.MaxWaiters, func(b *admission.Budget) { budgetOf(b).publishOldest() })
	s.Blocks.Init(&s.Books, &s.Waiters, (*issuer)(a), a.Post)
	s.Books.Works = &s.Blocks.Works
}

// Send puts a message in the outbox.
func (s *State) Send(to *actor.PID, message any) { s.actor.box.Send(to, message) }

// Identity gives what a messages.Handle knows this actor by.
func (s *State) Identity() (name string, incarnation uint64) { return (*issuer)(s.actor).Identity() }

// Ref gives all of a block that this actor has lent.
func (s *State) Ref(key ledger.Key, size int) handle.Ref { return handle.Whole(s.actor.id, key, size) }

// Remember keeps an error that nobody was there to hear, for the actor's Close.
func (s *State) Remember(err error) { s.actor.root.budget.remember(err) }

// Find gives the budget that was published with a serial, or nil if that has closed. The root's serial is 0.
func (s *State) Find(serial uint64) *Budget {
	if serial == 0 {
		return &s.actor.root.budget
	}
	return s.published[serial]
}

// BudgetOf gives the budget that a block counts in.
func (s *State) BudgetOf(block *ledger.Block) *Budget { return budgetOf(s.Books.Budgets.Of(block)) }

// settle ends a turn by doing all that the turn has made possible. It reads from the state whether there is anything, so no
// handler has to ask for it.
//
// The order matters: first memory comes back (from ended owners, ended copies and frees), then waiters are served from it, then
// the source adjusts to the demand that is left, and last the budgets that are now empty finish closing.
func (s *State) settle() {
	if s.Waiters.IsQuiet() && !s.Books.HasSpent() && !s.Waiters.HasUnpinned() &&
		len(s.Books.Budgets.Emptied) == 0 && s.Books.Root.Refusal == nil && s.Source.IsBalanced() {
		return
	}
	s.settling = true
	now := time.Now()
	ended := s.Waiters.EndSome(now)
	for s.Waiters.HasUnpinned() { // after the endings, which end pins too
		s.Remember(s.Waiters.ServeUnpinned())
	}
	s.putSpent()
	for _, done := range ended {
		done()
	}
	s.Remember(s.Blocks.Works.ReleaseForWaiters())
	serveBy := s.Waiters.Serve(now)
	balanceBy := s.Source.Balance(s.Books.Queue.Demand(), s.Books.Root.Refusal, now)
	s.Timers.WakeBy(&s.nextTurn, admission.Earliest(serveBy, balanceBy), now)
	for emptied := &s.Books.Budgets.Emptied; len(*emptied) > 0; {
		last := (*emptied)[len(*emptied)-1]
		*emptied = (*emptied)[:len(*emptied)-1]
		budgetOf(last).finishIfIdle()
	}
	s.actor.root.budget.finishIfIdle()
	s.settling = false
}

// putSpent gives the source the blocks that nothing holds any more, such as those of idle leases that were recalled.
func (s *State) putSpent() {
	for s.Books.HasSpent() {
		s.Remember(s.Books.PutSpent())
	}
}
