package shell

import (
	"context"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/report"
)

// withChildren is an actor's own answer, and the children that its caller must ask next, since a turn may not.
type withChildren[T any] struct {
	own      T
	children []backend.Child
}

func askWithChildren[T any](ctx context.Context, a *Actor, question func(*State) T) (withChildren[T], error) {
	return Ask(ctx, a, func(s *State) withChildren[T] { return withChildren[T]{question(s), s.Shutdown.children.List()} })
}

// Live lists the handles that are out, here and in the pools.
func (a *Actor) Live(ctx context.Context) ([]report.Holding, error) {
	answer, err := askWithChildren(ctx, a, func(s *State) []report.Holding {
		return report.Holdings(&s.Books.Ledger, a.config.Place, s.Source.Label)
	})
	if err != nil {
		return nil, err
	}
	return backend.AppendLive(ctx, answer.own, answer.children)
}

// Report describes the actor, and then each pool. A detailed report reads every handle.
func (a *Actor) Report(ctx context.Context, detailed bool) (report.Report, error) {
	answer, err := askWithChildren(ctx, a, func(s *State) report.Report {
		r := report.Report{
			Name: a.config.Name, Kind: a.config.Kind,
			Waiters: s.Waiters.Demand().Waiters, Waited: s.Waiters.Waited, Refusals: s.Waiters.Refusals,
		}
		s.Source.Describe(&r, &s.Books.Ledger, detailed)
		if detailed {
			r.Holders = report.Holders(&s.Books.Ledger, s.Source.Label)
		}
		return r
	})
	if err == nil {
		answer.own.Pools, err = backend.Reports(ctx, answer.children, detailed)
	}
	return answer.own, err
}
