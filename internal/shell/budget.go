package shell

import (
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/messages"
)

// Budget is the inside of a Scope: the accounts of the actor itself, or of a share or claim in it, and what waits for them
// to close. Only a turn is handed one.
type Budget struct {
	admission.Budget
	State *State
	// CacheStats and CacheMax are set only for a cache, for its reports.
	CacheStats func() backend.CacheStats
	CacheMax   int64

	children backend.Children           // the pools and queues on it, or inside it
	err      error                      // for Close to report; final once it is Closed
	ties     line.Line[*lending.Waiter] // see Tie
	onClosed []func(error)
	closers  line.Line[chan struct{}]  // the calls of Close that wait
	watchers map[watcherKey]*actor.PID // of a share's or claim's PID
}

// budgetOf gives the Budget that embeds b.
func budgetOf(b *admission.Budget) *Budget { return &b.Keeper.(*Scope).budget }

// Scope gives the budget's outside.
func (b *Budget) Scope() *Scope { return b.Keeper.(*Scope) }

// Outer gives the budget around one that is not the root.
func (b *Budget) Outer() *Budget { return budgetOf(b.Parent()) }

// IsRoot reports whether the budget is its actor's own.
func (b *Budget) IsRoot() bool { return b.Serial == 0 }

// OpenShare makes the zero Scope s a share in b, once the books have checked its place and its Min. A name in use is an error.
func (b *Budget) OpenShare(s *Scope, name string, least int64, terms backend.Terms) (*Budget, error) {
	s.init(b.State.actor, name, terms)
	if name != "" && !s.register(name) {
		return nil, fmt.Errorf("%w: %v: the name %q is in use", core.ErrInvalid, b.State.Books.Place, name)
	}
	b.State.Books.Budgets.OpenShare(&s.budget.Budget, &b.Budget, least, terms.Limit)
	return &s.budget, nil
}

// OpenClaim makes the zero Scope s a claim in b, once the books have checked its place.
func (b *Budget) OpenClaim(s *Scope, most int64, defaults *request.Options) (*Budget, error) {
	s.init(b.State.actor, "", backend.Terms{IsClaim: true, Limit: most, Defaults: *defaults})
	return &s.budget, b.State.Books.Budgets.OpenClaim(&s.budget.Budget, &b.Budget, most, defaults)
}

// Complete gives a request the budget's defaults. Every request that came by either door gets them here.
func (b *Budget) Complete(r *request.Request) { r.Complete(&b.Scope().terms.Defaults) }

// Request answers a request as lending.Waiters does. If it must wait, Park follows.
func (b *Budget) Request(r *request.Request) (key ledger.Key, mustPark bool, err error) {
	b.Complete(r)
	if r.Stream != nil {
		b.State.Remember(b.State.Blocks.Works.Release(r.Stream))
	}
	key, mustPark, err = b.State.Waiters.Request(&b.Budget, r)
	if r.Size == 0 || r.All != nil {
		b.Publish()
	}
	return key, mustPark, err
}

// Park has a request wait for memory, as w, whose Reply is set.
func (b *Budget) Park(w *lending.Waiter, r *request.Request, now time.Time) {
	if r.Stream != nil {
		b.State.Blocks.Works.KeepReleasing(r.Stream)
	}
	w.Budget, w.Request = &b.Budget, *r
	b.State.Waiters.Park(w, now)
}

// Tie parks a waiter that wants no memory. The waiter is answered when the budget begins to close, or when the waiter's
// owner ends. A claim with an owner and a subscription to pressure both learn of their end this way.
func (b *Budget) Tie(w *lending.Waiter) {
	w.Budget = &b.Budget
	b.State.Waiters.ParkIn(&b.ties, w)
}

// Publish lets State.Find find the budget by its serial. Messages and empty buffers name a budget that way. Most claims
// have neither, and so never pay for the entry in the map.
func (b *Budget) Publish() {
	if !b.IsRoot() && b.Phase != admission.Closed {
		b.State.published[b.Serial] = b
	}
}

// SetLowering tells the pools inside the budget whether its limit is being lowered.
func (b *Budget) SetLowering(lowering bool) { b.Scope().lowering.Store(lowering) }

// covers reports whether a block counts in the budget.
func (b *Budget) covers(block *ledger.Block) bool {
	return b.IsRoot() || b.State.Books.Budgets.Of(block).IsWithin(&b.Budget)
}

// Resolve checks a handle that came from outside, and must be of this budget or one inside it.
func (b *Budget) Resolve(h *messages.Handle) (handle.Ref, error) {
	a, books := b.State.actor, &b.State.Books
	if h == nil {
		return handle.Ref{}, fmt.Errorf("%w: %v: no handle", core.ErrInvalid, books.Place)
	}
	if h.Incarnation != a.incarnation || h.Issuer != books.Name {
		return handle.Ref{}, books.Stale()
	}
	if h.Key == 0 && h.Size == 0 {
		empty := handle.Empty(a.id, uint64(h.Offset))
		if of := b.State.Find(empty.Budget()); of != nil && !of.IsWithin(&b.Budget) {
			return handle.Ref{}, books.Stale()
		}
		return empty, nil
	}
	key := ledger.Key(h.Key)
	id := books.Ledger.Find(key)
	if block := books.Ledger.Block(id); id == 0 || block.ForPool || !b.covers(block) {
		return handle.Ref{}, books.Stale()
	}
	ref, err := b.State.Ref(key, books.Visible(id)).Narrow(h.Offset, h.Size)
	if err != nil {
		return handle.Ref{}, books.Stale()
	}
	return ref, nil
}

// FreeOwnedBy frees what an owner has in the budget. It calls done in this turn or a later one, with the budget's pools and
// queues. The caller must ask each of those to do the same, which a turn cannot wait for.
func (b *Budget) FreeOwnedBy(owner *actor.PID, done func([]backend.Child, error)) {
	state := b.State
	if owner == nil {
		done(nil, fmt.Errorf("%w: %v: the owner is nil", core.ErrInvalid, state.Books.Place))
		return
	}
	if err := state.Books.CheckOwner(request.Owner{PID: owner}); err != nil {
		done(nil, err)
		return
	}
	for _, id := range state.Owners.Named(owner) {
		state.Waiters.FreeOwned(id, owner.Id, &b.Budget, time.Now())
	}
	state.Waiters.AfterEndings(func() { done(b.children.List(), nil) })
}
