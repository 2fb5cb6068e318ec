package shell

import (
	"context"
	"math"
	"time"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/report"
)

// withChildren is a scope's own answer, and the children that its caller must ask next, since a turn may not.
type withChildren[T any] struct {
	own      T
	children []backend.Child
}

func askWithChildren[T any](ctx context.Context, s *Scope, question func() T) (withChildren[T], error) {
	return Ask(ctx, s.actor, func(*State) withChildren[T] { return withChildren[T]{question(), s.children.List()} })
}

func (s *Scope) selection() report.Selection {
	state, names := &s.actor.state, map[uint32]string{0: s.actor.BudgetName()}
	return report.Selection{Ledger: &state.Books.Ledger, Covers: s.covers, Label: state.Source.Label, Budget: func(block *ledger.Block) string {
		name, known := names[block.Account]
		if !known {
			name = state.Books.AccountOf(block).Keeper.Name()
			names[block.Account] = name
		}
		return name
	}}
}

// Live lists the handles that are out, here and in the pools.
func (s *Scope) Live(ctx context.Context) ([]report.Holding, error) {
	answer, err := askWithChildren(ctx, s, func() []report.Holding { return s.selection().Holdings(s.Config().Place) })
	if err != nil {
		return nil, err
	}
	return backend.AppendLive(ctx, answer.own, answer.children)
}

// Waiting lists the requests that wait for room, here and in the pools, oldest first.
func (s *Scope) Waiting(ctx context.Context) ([]report.Waiter, error) {
	answer, err := askWithChildren(ctx, s, func() []report.Waiter { return s.oldestWaiters(math.MaxInt) })
	if err != nil {
		return nil, err
	}
	return backend.AppendWaiting(ctx, answer.own, answer.children)
}

func (s *Scope) oldestWaiters(most int) (list []report.Waiter) {
	most = min(most, s.Account.Figures().Waiters)
	for w := range s.actor.state.Waiters.All() {
		if len(list) == most {
			break
		}
		if r := &w.Request; w.Account.IsWithin(&s.Account.Budget) {
			list = append(list, report.Waiter{Size: int64(r.Size), Note: r.Note, Budget: w.Account.Keeper.Name(), Priority: r.Priority, Since: w.Since()})
		}
	}
	return list
}

// Report describes the scope, and then each pool. A detailed report reads every handle.
func (s *Scope) Report(ctx context.Context, detailed bool) (report.Report, error) {
	answer, err := askWithChildren(ctx, s, func() report.Report {
		r := s.summary(time.Now())
		if state := &s.actor.state; s.IsRoot() {
			state.Source.Describe(&r, &state.Books.Ledger, detailed)
		}
		s.describeInner(&r, time.Now())
		if detailed {
			r.Oldest, r.Holders = s.oldestWaiters(report.MostWaiters), s.selection().Holders()
		}
		return r
	})
	if err == nil {
		answer.own.Pools, err = backend.Reports(ctx, answer.children, detailed)
	}
	return answer.own, err
}

func (s *Scope) summary(now time.Time) report.Report {
	f := s.Account.Figures()
	return report.Report{
		Name: s.Name(), Kind: s.Kind(), Usage: report.Usage{Allocated: f.Used, Reserved: f.Used, Limit: f.Limit}, Min: f.Min,
		Waiters: f.Waiters, WaitingBytes: f.WaitingBytes, OldestWait: s.Account.OldestWait(now),
		Waited: s.Account.Waited, Refusals: s.Account.Refusals,
	}
}

func (s *Scope) describeInner(r *report.Report, now time.Time) {
	for account := range s.Account.Inner() {
		inner := ScopeOf(account)
		if f := account.Figures(); account.IsClaim() {
			r.Claims.Open++
			r.Claims.Waiters += f.Waiters
			r.Claims.Allocated += f.Used
			r.Claims.Most += f.Limit
		} else if inner.name != "" {
			r.Shares = append(r.Shares, inner.summary(now))
		}
		inner.describeInner(r, now)
	}
}
