package shell

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/ledger"
)

// A listing reads this many handles or waiters in each turn, to keep turns short. So it includes every entry that lasts
// from its first turn to its last, and may or may not include one that comes or goes meanwhile. Waiters are fewer to a turn,
// because to find why one waits can take a search.
const handlesInATurn, waitersInATurn = 2048, 256

// inPages calls fill in a turn to read one page, and then use outside the turn, until there is no more or use has enough.
func inPages[T any](ctx context.Context, s *Scope, size int, fill func(b *Budget, page []T, from, to int) (_ []T, more bool), use func([]T) (isEnough bool)) error {
	var page []T
	for from, more := 0, true; more; from += size {
		var err error
		more, err = Ask(ctx, s, func(b *Budget) (more bool) {
			page, more = fill(b, page[:0], from, from+size)
			return more
		})
		if err != nil {
			return err
		}
		if use(page) {
			break
		}
	}
	return nil
}

func (b *Budget) appendHandles(page []backend.ListedHandle, from, to int) (_ []backend.ListedHandle, more bool) {
	state, books := b.State, &b.State.Books.Ledger
	lineages := map[uint32]backend.Lineage{}
	handles, more := books.Page(&b.Budget, from, to)
	for key, id := range handles {
		block := books.Block(id)
		if block.IsFreed() && block.Lazy {
			continue // it keeps no memory
		}
		h := backend.ListedHandle{Holding: state.holding(key, id), Block: id, Handles: block.Handles(), Site: state.Source.Site(block), Lazy: block.Lazy}
		if block.Budget != 0 {
			if _, known := lineages[block.Budget]; !known {
				lineages[block.Budget] = state.BudgetOf(block).Scope().lineage()
			}
			h.Lineage = lineages[block.Budget]
			h.Budget = h.Within[0]
		}
		if b.IsRoot() { // a Tally's table by note number is as long as all tenants' notes, too long for one tenant's report
			h.NoteNumber = books.NoteNumber(key)
		}
		page = append(page, h)
	}
	return page, more
}

// holding describes a handle of Ledger.Page, as if it were in the actor's own budget.
func (s *State) holding(key ledger.Key, id ledger.BlockID) backend.Holding {
	books := &s.Books.Ledger
	block := books.Block(id)
	h := backend.Holding{Place: s.Books.Place, Size: block.Size, Since: books.Since(key), Hold: backend.Hold{
		Note: books.Note(key), Budget: s.actor.root.BudgetName(), PinnedBy: s.Blocks.PinnedBy(id), Freed: block.IsFreed(), ForPool: block.ForPool,
		Count: block.Memory.Count,
	}}
	h.Tag = s.Source.Label(key, h.Tag)
	h.PinnedBy = cmp.Or(s.actor.protocol.PinnedBy(id), h.PinnedBy)
	if !h.Freed {
		owner := books.OwnerOf(key)
		h.Key, h.Owner, h.PinnedBy = key, s.Owners.Name(owner), cmp.Or(s.Owners.KeptBy(owner), h.PinnedBy)
	}
	return h
}

func (s *Scope) lineage() (l backend.Lineage) {
	if s.terms.IsClaim {
		l.Most = s.budget.Figures().Limit
	}
	for ; !s.isRoot(); s = s.parent() {
		l.Within = append(l.Within, s.Name())
	}
	return l
}

func (b *Budget) appendWaiters(page []backend.Waiter, from, to int) (_ []backend.Waiter, more bool) {
	found, more := b.State.Waiters.Page(&b.Budget, from, to)
	reasons := b.State.Waiters.Reasons(found, &b.Budget)
	for i, w := range found {
		r, why := &w.Request, reasons[i]
		since, ticket := w.Arrival()
		page = append(page, backend.Waiter{
			Size: int64(r.Size), Note: r.Note(), Budget: w.Budget.Keeper.Name(), Priority: r.Priority, Since: since, Ticket: ticket,
			Reason: why.Sentence, Owner: b.State.Owners.Name(w.Owner()), In: why.In, Pool: r.Pool, Growing: why.Growing,
		})
	}
	return page, more
}

// listChildren gives the scope's pools and queues. The caller asks them itself, because a turn may not wait for another
// actor.
func (s *Scope) listChildren(ctx context.Context) ([]backend.Child, error) {
	return Ask(ctx, s, func(b *Budget) []backend.Child { return b.children.List() })
}

// Held lists the handles that are out, and the blocks that are freed and still pinned, here and in the pools. The list ends once it has
// most entries.
func (s *Scope) Held(ctx context.Context, most int) ([]backend.Holding, error) {
	var pages [][]backend.Holding
	left := most
	err := inPages(ctx, s, handlesInATurn, (*Budget).appendHandles, func(handles []backend.ListedHandle) bool {
		page := make([]backend.Holding, 0, len(handles))
		for i := range handles {
			if !handles[i].ForPool {
				page = append(page, handles[i].Holding)
			}
		}
		page = page[:min(len(page), left)]
		pages, left = append(pages, page), left-len(page)
		return left == 0
	})
	children, childrenErr := s.listChildren(ctx)
	if err := cmp.Or(err, childrenErr); err != nil {
		return nil, err
	}
	return backend.AppendHeld(ctx, slices.Concat(pages...), children, most)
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
	err := inPages(ctx, s, waitersInATurn, (*Budget).appendWaiters, func(page []backend.Waiter) bool {
		pages = append(pages, slices.Clone(page))
		return false
	})
	all := slices.Concat(pages...)
	backend.SortWaiters(all)
	return all, err
}

// Report describes the scope, and then each pool. A detailed report reads every handle and waiter.
func (s *Scope) Report(ctx context.Context, detailed bool) (backend.Report, error) {
	r, err := Ask(ctx, s, func(b *Budget) backend.Report {
		now := time.Now()
		r := b.summary(now)
		if b.IsRoot() {
			b.State.Source.Describe(&r, detailed)
		}
		b.describeInner(&r, now)
		return r
	})
	var growths backend.Growths
	if detailed && err == nil {
		growths, err = s.addDetails(ctx, &r)
	}
	children, childrenErr := s.listChildren(ctx)
	if err := cmp.Or(err, childrenErr); err != nil {
		return r, err
	}
	r.Pools, err = backend.Reports(ctx, children, detailed)
	for _, pool := range r.Pools {
		growths.Explain(pool.Waiting)
	}
	return r, err
}

func (s *Scope) addDetails(ctx context.Context, r *backend.Report) (backend.Growths, error) {
	waiters, err := s.ownWaiters(ctx)
	r.Waiting = backend.Sample(waiters)
	tally := backend.NewTally(r)
	handlesErr := inPages(ctx, s, handlesInATurn, (*Budget).appendHandles, func(handles []backend.ListedHandle) bool {
		for i := range handles {
			tally.Add(&handles[i])
		}
		return false
	})
	return backend.GrowthsOf(waiters), cmp.Or(err, handlesErr)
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
		switch f, name := inner.Figures(), inner.Scope().name; {
		case inner.IsClaim():
			r.Claims.Open++
			r.Claims.Waiters += f.Waiters
			r.Claims.Allocated += f.Used
			r.Claims.Most += f.Limit
		case name != "" && inner.CacheStats != nil:
			r.Caches = append(r.Caches, backend.CacheReport{Name: name, Max: inner.CacheMax, CacheStats: inner.CacheStats()})
		case name != "":
			r.Shares = append(r.Shares, inner.summary(now))
		}
		inner.describeInner(r, now)
	}
}
