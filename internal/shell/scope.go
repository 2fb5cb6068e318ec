package shell

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
)

// Scope is a budget of an actor as its callers see it: the actor's own, or a share or claim in it. It has requests, pools, a PID
// and a Close of its own. Its methods are those of an Actor: safe for any goroutine, and not for a turn unless they say so.
type Scope struct {
	Account lending.Account // for turns only
	// Defaults are the options that its messages begin with. They are set before it is shared.
	Defaults request.Defaults

	actor    *Actor
	parent   *Scope // nil for the root
	lineage  backend.Lineage
	name     string // empty unless the user gave it
	serial   uint64
	pid      atomic.Pointer[actor.PID]
	oldest   atomic.Pointer[oldestWaiters]
	lowering atomic.Bool

	shutdown
}

// keeper is a Scope as a lending.Keeper.
type keeper Scope

func (k *keeper) Name() string { return (*Scope)(k).Name() }

func (k *keeper) Emptied() {
	if k.begun {
		k.actor.state.emptied = append(k.actor.state.emptied, (*Scope)(k))
	}
}

// ScopeOf gives the scope that has an account.
func ScopeOf(account *lending.Account) *Scope { return (*Scope)(account.Keeper.(*keeper)) }

// Prepare makes s a scope inside parent, before its Account is opened. It is for a turn. A name that is in use is an error.
func (s *Scope) Prepare(parent *Scope, name string, isClaim bool, limit int64) error {
	state := &parent.actor.state
	state.lastSerial++
	s.actor, s.parent, s.name, s.serial = parent.actor, parent, name, state.lastSerial
	s.lineage, s.Account.Keeper = backend.Lineage{Outer: &parent.lineage, IsClaim: isClaim, Limit: limit}, (*keeper)(s)
	if name != "" && !s.register(name) {
		return fmt.Errorf("%w: %v: the name %q is in use", core.ErrInvalid, s.actor.config.Place, name)
	}
	return nil
}

// Actor gives the actor that the scope is in. It does not wait.
func (s *Scope) Actor() *Actor { return s.actor }

// Serial tells a share or claim from all others of its actor, past ones included. It does not wait.
func (s *Scope) Serial() uint64 { return s.serial }

// Publish lets State.Find find the scope, for a message or an empty buffer that names it. It is for a turn.
func (s *Scope) Publish() {
	if !s.IsRoot() && !s.finished {
		s.actor.state.published[s.serial] = s
	}
}

// Granted gives the Ref for a key that a request got. If that is 0, the scope must be published. It does not wait.
func (s *Scope) Granted(key ledger.Key, size int) handle.Ref {
	if key == 0 {
		return handle.Empty(s.actor.id, s.serial)
	}
	return handle.Whole(s.actor.id, key, size)
}

// IsRoot reports whether the scope is its actor's own. It does not wait.
func (s *Scope) IsRoot() bool { return s.parent == nil }

// Config gives the configuration of the actor's device. It does not wait.
func (s *Scope) Config() *backend.DeviceConfig { return &s.actor.config.DeviceConfig }

// Lineage implements backend.Backend. It does not wait.
func (s *Scope) Lineage() *backend.Lineage { return &s.lineage }

// Name is the id of the scope's PID. It does not wait.
func (s *Scope) Name() string {
	if s.name != "" {
		return s.name
	}
	return s.parent.Name() + "/" + s.Kind() + "-" + strconv.FormatUint(s.serial, 10)
}

// BudgetName implements backend.Backend. It does not wait.
func (s *Scope) BudgetName() string {
	switch parent := s.actor.config.Parent; {
	case parent != nil:
		return parent.BudgetName()
	case s.IsRoot():
		return ""
	}
	return s.Name()
}

// Kind is "share", "claim", or the kind of the actor. It does not wait.
func (s *Scope) Kind() string {
	switch {
	case s.IsRoot():
		return s.actor.config.Kind
	case s.lineage.IsClaim:
		return "claim"
	}
	return "share"
}

// Ceiling implements backend.Backend.
func (s *Scope) Ceiling(context.Context) (ceiling int64, err error) {
	err = s.actor.Do(func(*State) error {
		ceiling = s.Account.Ceiling()
		return nil
	})
	return ceiling, err
}

func (s *Scope) covers(block *ledger.Block) bool {
	return s.IsRoot() || s.actor.state.Books.Accounts.Of(block).IsWithin(&s.Account.Budget)
}

// Flush gives back the actor's idle memory.
func (s *Scope) Flush(ctx context.Context) error {
	flushErr, err := await(ctx, s.actor, func(state *State, finish func(error)) { state.Source.Flush(finish) })
	if err == nil && s.Config().Checks != nil {
		err = s.actor.awaitOwnWork(ctx)
	}
	return cmp.Or(err, flushErr)
}

//go:noinline
func runReport(report func(error), misuse error) { report(misuse) }

// awaitOwnWork returns when the misuses found so far are reported, and an actor that has stopped is known to have. A caller
// that is such a report would wait for itself.
func (a *Actor) awaitOwnWork(ctx context.Context) error {
	if a.config.Checks != nil && callstack.Includes("internal/shell.runReport") {
		return nil
	}
	_, err := await(ctx, a, func(_ *State, finish func(struct{})) { a.box.Later(func() { finish(struct{}{}) }) })
	return err
}

// FreeOwnedBy frees an owner's handles and fails its waiters, here and in the pools.
func (s *Scope) FreeOwnedBy(owner *actor.PID) error {
	var children []backend.Child
	refusal, err := await(context.Background(), s.actor, func(_ *State, finish func(error)) {
		s.BeginFreeOwnedBy(owner, func(next []backend.Child, refusal error) {
			children = next
			finish(refusal)
		})
	})
	return cmp.Or(refusal, err, backend.FreeOwnedBy(owner, children))
}

// BeginFreeOwnedBy is for a turn. It calls done in this or a later one, with the children that must do the same.
func (s *Scope) BeginFreeOwnedBy(owner *actor.PID, done func([]backend.Child, error)) {
	state := &s.actor.state
	if owner == nil {
		done(nil, fmt.Errorf("%w: %v: the owner is nil", core.ErrInvalid, s.Config().Place))
		return
	}
	if err := state.Books.CheckOwner(request.Owner{PID: owner}); err != nil {
		done(nil, err)
		return
	}
	for _, id := range state.Owners.Named(owner) {
		state.Waiters.FreeOwned(id, owner.Id, &s.Account, time.Now())
	}
	state.Waiters.AfterEndings(func() { done(s.children.List(), nil) })
}
