package device

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// limits has the calls of SetLimit that wait for memory to come back. It is for turns.
type limits struct {
	*source
	pending []*limitChange // at most one for each budget
	// granted has the limit that the operator last set for a share, which is the most that its tenant may set.
	granted map[*shell.Budget]int64
}

// A limitChange stands between a waiter and its caller, so that however the wait ends, lending goes on.
type limitChange struct {
	lending.Reply
	limits   *limits
	budget   *shell.Budget
	waiter   *lending.Waiter
	target   int64
	byTenant bool
}

// SetLimit implements backend.Backend.
func (d *Device) SetLimit(ctx context.Context, bytes int64) error {
	if ctx.Err() != nil {
		return fmt.Errorf("allot: %v: the limit was not changed: %w", d.source.place, ctx.Err())
	}
	return d.Await(ctx, func(b *shell.Budget, w *lending.Waiter) {
		d.source.limits.set(&limitChange{budget: b, target: bytes}, w)
	})
}

// set answers w, or parks it. The caller fills in the budget, the target and byTenant of change.
func (ls *limits) set(change *limitChange, w *lending.Waiter) {
	if change.budget.IsRoot() && change.target > 0 {
		change.target = ls.memory.RoundLimit(change.target)
	}
	budget, target := change.budget, change.target
	if err := cmp.Or(ls.check(budget, target), ls.checkTenant(change)); err != nil {
		w.Reply.Answer(0, err)
		return
	}
	if budget.IsClaim() {
		ls.state.Books.Queue.SetLimit(&budget.Budget, target)
		w.Reply.Answer(0, nil)
		return
	}
	if earlier := ls.pendingFor(budget); earlier != nil {
		ls.state.Waiters.AnswerIn(earlier.waiter, 0, ls.invalid(budget, "a later call has asked for a limit of %d", target))
	}
	change.Reply, change.limits, change.waiter = w.Reply, ls, w
	w.Reply, ls.pending = change, append(ls.pending, change)
	ls.state.Books.Queue.Lower(&budget.Budget, target)
	budget.SetLowering(true)
	budget.Tie(w)
	change.finishIfReady()
}

func (ls *limits) pendingFor(budget *shell.Budget) *limitChange {
	if at := slices.IndexFunc(ls.pending, func(c *limitChange) bool { return c.budget == budget }); at >= 0 {
		return ls.pending[at]
	}
	return nil
}

// checkTenant refuses a tenant's change that would undo one of the operator's, whether that holds already or still waits.
func (ls *limits) checkTenant(change *limitChange) error {
	if !change.byTenant {
		return nil
	}
	budget := change.budget
	if earlier := ls.pendingFor(budget); earlier != nil && !earlier.byTenant {
		return ls.invalid(budget, "its operator is lowering its limit to %d", earlier.target)
	}
	if most, isSet := ls.granted[budget]; isSet && change.target > most {
		return fmt.Errorf("%w: %v: %s: a limit of %d, and its operator has set %d", core.ErrTooLarge, ls.place, budget.Scope().Name(), change.target, most)
	}
	return nil
}

func (ls *limits) grant(budget *shell.Budget, most int64) {
	if _, isSet := ls.granted[budget]; !isSet {
		budget.OnClosed(func(error) { delete(ls.granted, budget) })
	}
	ls.granted[budget] = most
}

func (ls *limits) invalid(budget *shell.Budget, format string, args ...any) error {
	return fmt.Errorf("%w: %v: %s: %s", core.ErrInvalid, ls.place, budget.Scope().Name(), fmt.Sprintf(format, args...))
}

func (ls *limits) check(budget *shell.Budget, target int64) error {
	f := budget.Figures()
	switch {
	case budget.Refusal != nil:
		return budget.Refusal
	case target < 0 || target == 0 && budget.IsRoot():
		return ls.invalid(budget, "a limit cannot be negative, nor that of a device less than one page")
	case budget.IsClaim() && target > f.Limit:
		return ls.invalid(budget, "the most of a claim is never raised: it is %d, and %d was asked", f.Limit, target)
	case budget.IsClaim() && target < f.Used-f.Returning:
		return ls.invalid(budget, "a most of %d, and the claim holds %d", target, f.Used-f.Returning)
	case budget.IsClaim():
		return nil
	case target > budget.Scope().Terms().Limit:
		return fmt.Errorf("%w: %v: %s: a limit of %d, and it was made with %d", core.ErrTooLarge, ls.place, budget.Scope().Name(), target, budget.Scope().Terms().Limit)
	}
	if most := ls.room.total(); budget.IsRoot() && target > most {
		return fmt.Errorf("%w: %v: a limit of %d, and the whole process may use %d", core.ErrTooLarge, ls.place, target, most)
	}
	if least := leastLimit(&budget.Budget, &budget.Budget); target < least {
		return ls.invalid(budget, "a limit of %d, and its shares' Min and its open claims need %d", target, least)
	}
	return nil
}

// leastLimit gives the lowest limit of outer that leaves each Min, and room for each claim in a share inside it.
func leastLimit(outer, share *admission.Budget) int64 {
	var most admission.Amount
	var least int64
	for inner := range share.Inner() {
		if !inner.IsClaim() {
			least = max(least, leastLimit(outer, inner))
		} else if inner.Refusal == nil {
			most = admission.Amount{Bytes: max(most.Bytes, inner.Figures().Limit), Footprint: max(most.Footprint, inner.Needs())}
		}
	}
	return max(least, outer.LeastLimit(share, most))
}

// finishReady reports whether it has ended a wait.
func (ls *limits) finishReady() bool {
	before := len(ls.pending)
	for _, change := range slices.Clone(ls.pending) {
		change.finishIfReady()
	}
	return len(ls.pending) < before
}

func (c *limitChange) finishIfReady() {
	state, budget := c.limits.state, &c.budget.Budget
	state.Books.Observe()
	holds := state.Books.Queue.Excess(budget, c.target) <= 0 || c.target >= budget.Figures().Limit
	var err error
	if holds && c.budget.IsRoot() {
		c.limits.caches.Trim(c.target)
		holds, err = c.limits.memory.SetLimit(c.target)
	}
	if holds {
		state.Books.Queue.SetLimit(budget, c.target)
		if !c.byTenant {
			c.limits.grant(c.budget, c.target)
		}
		c.limits.room.unsettle()
		c.limits.caches.NoteGrowth(budget)
	}
	if holds || err != nil {
		state.Waiters.AnswerIn(c.waiter, 0, err)
	}
}

func (c *limitChange) Answer(_ ledger.Key, err error) {
	books, f := &c.limits.state.Books, c.budget.Figures()
	books.Queue.Lower(&c.budget.Budget, -1)
	c.budget.SetLowering(false)
	c.limits.pending = slices.DeleteFunc(c.limits.pending, func(other *limitChange) bool { return other == c })
	if request.IsWithdrawn(err) {
		err = request.Withdrawn(fmt.Errorf("%w: %v: %s still holds %d, so its limit stays %d and is not %d",
			core.ErrOutOfMemory, books.Place, c.budget.Scope().Name(), f.Used, f.Limit, c.target))
	}
	c.Reply.Answer(0, err)
}
