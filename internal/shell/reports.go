package shell

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/allot/allot/internal/backend"
)

// A listing reads this many handles or waiters in each turn, to keep turns short. So it includes every entry that lasts
// from its first turn to its last, and may or may not include one that comes or goes meanwhile.
const listedInATurn = 2048

// inPages calls fill in a turn to read one page, and then use outside the turn, until fill reports that there is no more.
func inPages[T any](ctx context.Context, s *Scope, fill func(b *Budget, page []T, from int) (_ []T, more bool), use func([]T)) error {
	var page []T
	for from, more := 0, true; more; from += listedInATurn {
		var err error
		more, err = Ask(ctx, s, func(b *Budget) (more bool) {
			page, more = fill(b, page[:0], from)
			return more
		})
		if err != nil {
			return err
		}
		use(page)
	}
	return nil
}

func (s *Scope) eachHandle(ctx context.Context, use func([]backend.ListedHandle)) error {
	return inPages(ctx, s, func(b *Budget, page []backend.ListedHandle, from int) ([]backend.ListedHandle, bool) {
		state, books, place := b.State, &b.State.Books.Ledger, s.Config().Place
		names := map[uint32]string{0: s.actor.root.BudgetName()}
		for key, id := range books.HandlesIn(from, from+listedInATurn) {
			block := books.Block(id)
			if !b.covers(block) {
				continue
			}
			if _, known := names[block.Budget]; !known {
				names[block.Budget] = state.Books.Budgets.Of(block).Keeper.Name()
			}
			note := books.Note(key)
			note.Tag = state.Source.Label(key, note.Tag)
			page = append(page, backend.ListedHandle{
				Holding: backend.Holding{Place: place, Size: block.Size, Note: note, Budget: names[block.Budget], Key: key},
				Block:   id, Handles: block.Handles(), NoteNumber: books.NoteNumber(key), Site: state.Source.Site(block), Lazy: block.Lazy, ForPool: block.ForPool,
			})
		}
		return page, from+listedInATurn < books.Slots()
	}, use)
}

// listChildren gives the scope's pools and queues. The caller asks them itself, because a turn may not wait for another
// actor.
func (s *Scope) listChildren(ctx context.Context) ([]backend.Child, error) {
	return Ask(ctx, s, func(b *Budget) []backend.Child { return b.children.List() })
}

// Live lists the handles that are out, here and in the pools.
func (s *Scope) Live(ctx context.Context) ([]backend.Holding, error) {
	var pages [][]backend.Holding
	err := s.eachHandle(ctx, func(handles []backend.ListedHandle) {
		page := make([]backend.Holding, 0, len(handles))
		for i := range handles {
			if !handles[i].ForPool {
				page = append(page, handles[i].Holding)
			}
		}
		pages = append(pages, page)
	})
	children, childrenErr := s.listChildren(ctx)
	if err := cmp.Or(err, childrenErr); err != nil {
		return nil, err
	}
	return backend.AppendLive(ctx, slices.Concat(pages...), children)
}

// Waiting lists the requests that wait for room, here and in the pools, oldest first.
func (s *Scope) Waiting(ctx context.Context) ([]backend.Waiter, error) {
	own, err := s.ownWaiters(ctx)
	children, childrenErr := s.listChildren(ctx)
	if err := cmp.Or(err, childrenErr); err != nil {
		return nil, err
	}
	return backend.AppendWaiting(ctx, own, children)
}

func (s *Scope) ownWaiters(ctx context.Context) ([]backend.Waiter, error) {
	var pages [][]backend.Waiter
	err := inPages(ctx, s, func(b *Budget, page []backend.Waiter, from int) ([]backend.Waiter, bool) {
		found, more := b.State.Waiters.Page(from, from+listedInATurn)
		for _, w := range found {
			if r := &w.Request; w.Budget.IsWithin(&b.Budget) {
				since, ticket := w.Arrival()
				page = append(page, backend.Waiter{Size: int64(r.Size), Note: r.Note(), Budget: w.Budget.Keeper.Name(), Priority: r.Priority, Since: since, Ticket: ticket})
			}
		}
		return page, more && b.Figures().Waiters > 0
	}, func(page []backend.Waiter) { pages = append(pages, slices.Clone(page)) })
	all := slices.Concat(pages...)
	backend.SortWaiters(all)
	return all, err
}

// Report describes the scope, and then each pool. A detailed report reads every handle and waiter.
func (s *Scope) Report(ctx context.Context, detailed bool) (backend.Report, error) {
	r, err := Ask(ctx, s, func(b *Budget) backend.Report {
		r := b.summary(time.Now())
		if b.IsRoot() {
			b.State.Source.Describe(&r, detailed)
		}
		b.describeInner(&r, time.Now())
		return r
	})
	if detailed && err == nil {
		err = s.addDetails(ctx, &r)
	}
	children, childrenErr := s.listChildren(ctx)
	if err := cmp.Or(err, childrenErr); err != nil {
		return r, err
	}
	r.Pools, err = backend.Reports(ctx, children, detailed)
	return r, err
}

func (s *Scope) addDetails(ctx context.Context, r *backend.Report) error {
	waiters, err := s.ownWaiters(ctx)
	r.Oldest = slices.Clone(waiters[:min(len(waiters), backend.MostWaiters)])
	tally := backend.NewTally(r)
	return cmp.Or(err, s.eachHandle(ctx, func(handles []backend.ListedHandle) {
		for i := range handles {
			tally.Add(&handles[i])
		}
	}))
}

func (b *Budget) summary(now time.Time) backend.Report {
	f := b.Figures()
	return backend.Report{
		Name: b.Scope().Name(), Kind: b.Scope().Kind(), Usage: backend.Usage{Allocated: f.Used, Reserved: f.Used, Limit: f.Limit}, Min: f.Min,
		Waiters: f.Waiters, WaitingBytes: f.WaitingBytes, OldestWait: b.OldestWait(now),
		Waited: b.Waited, Refusals: b.Refusals,
	}
}

func (b *Budget) describeInner(r *backend.Report, now time.Time) {
	for budget := range b.Inner() {
		inner := budgetOf(budget)
		if f := inner.Figures(); inner.IsClaim() {
			r.Claims.Open++
			r.Claims.Waiters += f.Waiters
			r.Claims.Allocated += f.Used
			r.Claims.Most += f.Limit
		} else if inner.Scope().name != "" {
			r.Shares = append(r.Shares, inner.summary(now))
		}
		inner.describeInner(r, now)
	}
}
