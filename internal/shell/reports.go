package shell

import (
	"context"
	"math"
	"time"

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

// Waiting lists the requests that wait for room, here and in the pools, oldest first.
func (a *Actor) Waiting(ctx context.Context) ([]report.Waiter, error) {
	answer, err := askWithChildren(ctx, a, func(s *State) []report.Waiter { return s.oldestWaiters(math.MaxInt) })
	if err != nil {
		return nil, err
	}
	return backend.AppendWaiting(ctx, answer.own, answer.children)
}

func (s *State) oldestWaiters(most int) (list []report.Waiter) {
	for r, since := range s.Waiters.All() {
		if len(list) == most {
			break
		}
		list = append(list, report.Waiter{Size: int64(r.Size), Note: r.Note, Budget: s.Books.Name, Priority: r.Priority, Since: since})
	}
	return list
}

// Report describes the actor, and then each pool. A detailed report reads every handle.
func (a *Actor) Report(ctx context.Context, detailed bool) (report.Report, error) {
	answer, err := askWithChildren(ctx, a, func(s *State) report.Report {
		demand := s.Books.Queue.Demand()
		r := report.Report{
			Name: a.config.Name, Kind: a.config.Kind,
			Waiters: demand.Waiters, WaitingBytes: demand.Bytes, OldestWait: demand.OldestWait(time.Now()),
			Waited: s.Waiters.Waited, Refusals: s.Waiters.Refusals,
		}
		s.Source.Describe(&r, &s.Books.Ledger, detailed)
		if detailed {
			r.Oldest = s.oldestWaiters(report.MostWaiters)
			r.Holders = report.Holders(&s.Books.Ledger, s.Source.Label)
		}
		return r
	})
	if err == nil {
		answer.own.Pools, err = backend.Reports(ctx, answer.children, detailed)
	}
	return answer.own, err
}
