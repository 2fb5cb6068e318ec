// Package shell is the actor that devices, pools and queues all are: its turns, its typed calls, its budgets and their shutdown.
// What differs between them is the Source of their memory and the Protocol of their messages.
//
// Its types come in pairs, so that the compiler keeps allocator state inside the turns. An Actor and its Scopes are the outside,
// safe for any goroutine: each method is a message. The State and its Budgets are the inside, which only a turn is handed. There is
// a Scope and a Budget for the actor itself, and for each share or claim in it.
package shell

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/lease"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/mailbox"
	"github.com/allot/allot/internal/owners"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/messages"
)

// DefaultMaxWaiters bounds the memory that parked requests take.
const DefaultMaxWaiters = 1 << 20

// Config describes an actor.
type Config struct {
	backend.DeviceConfig
	Kind       string // for names and reports
	Name       string // made from the kind if empty
	MaxWaiters int
	Capacity   int64           // the most bytes that it can lend
	Granule    int64           // the page, if its footprints are whole pages; or 0
	Parent     backend.Backend // the device that it closes with, or nil
	Defaults   request.Options // of its buffers
	// Leases allows blocks to be lent ahead; see leases.go. PoolSize is the one size of the buffers of a pool or a queue, and
	// 0 for a device.
	Leases   bool
	PoolSize int
	// Resize changes the size of a buffer, on its caller's goroutine. It is nil if all buffers have one size.
	Resize func(ctx context.Context, root *Scope, old handle.Ref, terms handle.Resizing) (handle.Ref, error)
	// IsExhausted is set for a pool whose waiters may stand in a line; see handover.go. Only turns call it.
	IsExhausted func() bool
}

// Protocol takes the messages that are sent to the actor's PID.
type Protocol interface {
	// Deliver runs on the sender's goroutine, and may pass the message to Scope.PostMessage.
	Deliver(to *Scope, message any, sender *actor.PID)
	// Receive is the turn of a message that was posted, and Crashed ends one that crashed.
	Receive(to *Budget, message any, sender *actor.PID)
	Crashed(to *Budget, message any, sender *actor.PID, err error)
	// Authorize checks, in a turn, the handle and the connection of a transfer that comes by another way than messages.
	Authorize(*messages.Transfer) (handle.Ref, error)
	// PinnedBy names, in a turn, a client that has lost its link and still pins a block, or is empty.
	PinnedBy(ledger.BlockID) string
	// Undelivered gets, outside any turn, each message of Send whose target does not exist.
	Undelivered(to *actor.PID, message any)
}

// Actor is the outside of an actor. No method may be called in a turn unless it says that it does not wait.
type Actor struct {
	root        Scope
	config      Config
	id          handle.IssuerID
	incarnation uint64
	box         *mailbox.Mailbox[call]
	table       *lease.Table
	protocol    Protocol
	calls       sync.Pool // of *blockedCall
	state       State
}

// running maps the incarnation of each actor of this process that has not stopped to its *Actor. An incarnation is a random
// number in every messages.Handle, which tells the handle's issuer from an earlier actor of the same name.
var running sync.Map

// The high bits of an incarnation tell the process, and the rest the actor.
const processBits, actorBits = 24, 40

// thisProcess is the high bits of every incarnation in this process. It is never 0.
var thisProcess = rand.Uint64N(1<<processBits-1) + 1

// IsOfAnotherProcess reports whether a handle's issuer is known not to have run in this one.
func IsOfAnotherProcess(h *messages.Handle) bool {
	process := h.GetIncarnation() >> actorBits
	return process != thisProcess && process != 0
}

// New makes an actor that has yet to Start. It also gives the actor's own Budget, for the Source and the Protocol to keep.
func New(config Config) (*Actor, *Budget) {
	if config.Name == "" {
		config.Name = owners.UniqueName(config.System, "allot-"+config.Kind)
	}
	a := &Actor{config: config, incarnation: thisProcess<<actorBits | rand.Uint64N(1<<actorBits)}
	a.root.init(a, config.Name, backend.Terms{Limit: config.Capacity, Defaults: config.Defaults})
	a.table = new(lease.Table)
	a.box = mailbox.New(config.System, (*handler)(a), &a.table.Posted)
	a.state.init(a)
	return a, &a.root.budget
}

// Start spawns the actor at the root of its system.
func (a *Actor) Start(source Source, protocol Protocol) error {
	a.state.Source, a.state.Books.Source, a.protocol = source, source, protocol
	var direct handle.Direct
	if a.config.Place.Node == "" {
		direct = handle.Direct{Table: a.table, Host: a.config.Memory}
	}
	a.id = handle.Register((*issuer)(a), a.config.Place, a.config.Host, direct)
	running.Store(a.incarnation, a)
	pid, err := a.box.Spawn(a.config.Name)
	if err != nil {
		a.unregister()
		return fmt.Errorf("%w: %v: cannot spawn %q: %w", core.ErrInvalid, a.config.Place, a.config.Name, err)
	}
	a.root.pid.Store(pid)
	return nil
}

func (a *Actor) unregister() {
	running.Delete(a.incarnation)
	a.id.Unregister()
}

// IssuerOf finds the running actor in this process that a handle names, or nil.
func IssuerOf(h *messages.Handle) *Actor {
	found, _ := running.Load(h.GetIncarnation())
	issuer, _ := found.(*Actor)
	return issuer
}

// Root gives the actor's own scope. It does not wait.
func (a *Actor) Root() *Scope { return &a.root }

// Authorize is that of the actor's Protocol. Only a turn of this actor may call it.
func (a *Actor) Authorize(t *messages.Transfer) (handle.Ref, error) { return a.protocol.Authorize(t) }

// IsPoolWithin reports whether the actor is a pool or a queue on a scope, or on one inside it. It does not wait.
func (a *Actor) IsPoolWithin(outer *Scope) bool {
	on := scopeOf(a.config.Parent)
	return on != nil && on.budget.IsWithin(&outer.budget.Budget)
}

// Post queues a turn for do, and does not wait.
func (a *Actor) Post(do func()) { a.box.Post(work(do), nil) }

// run is Post that waits for the turn.
func (a *Actor) run(do func()) { a.send(&call{op: opWork, work: do}) }

// PostAfterStop is Post for the turn that stops the actor. do runs after Proto.Actor has removed the actor's name, so the
// sender of a Close can use that name again as soon as it has its answer.
func (a *Actor) PostAfterStop(do func()) { a.box.Later(func() { a.Post(do) }) }
