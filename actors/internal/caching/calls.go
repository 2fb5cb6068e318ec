package caching

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// This file is the typed calls of a cache.

// Open makes a cache in a budget. caches gives those of its device, in a turn.
func Open(parent *shell.Scope, caches func(*shell.State) *Caches, config Config) (c *Cache, err error) {
	err = parent.Do(func(b *shell.Budget) (err error) {
		c, err = caches(b.State).spawn(b, config)
		return err
	})
	if err != nil {
		return nil, err
	}
	c.subscribe()
	return c, nil
}

// Get is cache.Cache.Get or TryGet, or with a Loader its Load.
func (c *Cache) Get(ctx context.Context, key string, mayWait bool, load Loader) (handle.Ref, error) {
	if ctx.Err() != nil {
		return handle.Ref{}, request.Ended(ctx, c.Config().Place)
	}
	ref, hit, lacksLease := c.hitWithoutATurn(key)
	if hit {
		return ref, nil
	}
	if err := c.checkKey(key); err != nil {
		return handle.Ref{}, err
	}
	return c.getInTurns(ctx, key, mayWait, lacksLease, load)
}

// Hit gives a key's value if that needs no turn.
func (c *Cache) Hit(key string) (_ handle.Ref, hit bool) {
	ref, hit, _ := c.hitWithoutATurn(key)
	return ref, hit
}

func (c *Cache) getInTurns(ctx context.Context, key string, mayWait, lacksLease bool, load Loader) (handle.Ref, error) {
	var stack callstack.Stack
	if c.Config().Stacks {
		stack = callstack.Caller()
	}
	var ref handle.Ref
	var blocked *blockedCall
	err := c.DoLightly(func(*shell.Budget) error {
		r := request.Request{Stack: stack, Wait: mayWait}
		got, err := c.hitNow(key, &r, load != nil)
		switch {
		case errors.Is(err, errAgain):
			blocked = newBlockedCall(r)
			c.get(key, &blocked.waiter, ctx, load)
			return nil
		case err == nil && lacksLease:
			c.lease()
		}
		ref = c.Granted(got, r.Size)
		return err
	})
	if blocked != nil && err == nil {
		err = blocked.wait(ctx, c)
		ref = c.Granted(blocked.key, blocked.waiter.Request.Size)
	}
	if err != nil {
		return handle.Ref{}, err
	}
	return ref, nil
}

// A blockedCall is the lending.Reply of a goroutine that blocks.
type blockedCall struct {
	waiter   lending.Waiter
	key      ledger.Key
	err      error
	answered chan struct{}
}

func newBlockedCall(r request.Request) *blockedCall {
	b := &blockedCall{answered: make(chan struct{})}
	b.waiter.Request, b.waiter.Reply = r, b
	return b
}

func (*blockedCall) Abandoned() bool { return false }

func (b *blockedCall) Answer(key ledger.Key, err error) {
	b.key, b.err = key, err
	close(b.answered)
}

// wait withdraws the request when ctx ends. A grant that wins that race stands.
func (b *blockedCall) wait(ctx context.Context, c *Cache) error {
	select {
	case <-b.answered:
	case <-ctx.Done():
		c.inTurn(func() { c.caches.state.Waiters.Withdraw(&b.waiter, time.Now()) })
		<-b.answered
	}
	return request.Because(b.err, ctx.Err())
}

// Put is cache.Cache.Put.
func (c *Cache) Put(key string, ref handle.Ref) error {
	if err := c.checkKey(key); err != nil {
		return err
	}
	return c.DoLightly(func(*shell.Budget) error { return c.put(key, ref) })
}

// Delete is cache.Cache.Delete.
func (c *Cache) Delete(key string) error {
	return c.DoLightly(func(*shell.Budget) error { return c.deleteIfOpen(key) })
}

func (c *Cache) deleteIfOpen(key string) error {
	if c.budget.Refusal != nil {
		return c.budget.Refusal
	}
	superseded := c.flights[key]
	if c.delete(key); superseded != nil && !superseded.isLoad {
		superseded.askAgain()
	}
	return nil
}

// Stats is cache.Cache.Stats.
func (c *Cache) Stats(ctx context.Context) (backend.CacheStats, error) {
	return shell.Ask(ctx, &c.Scope, func(*shell.Budget) backend.CacheStats { return c.currentStats() })
}

// Claim gets the items for a claim that is open and has not begun. After an error the caller closes that claim.
func (c *Cache) Claim(ctx context.Context, claim *shell.Scope, items []Item) ([]handle.Ref, error) {
	j := &claiming{cache: c, values: ctx}
	places, err := j.setItems(items)
	if err == nil {
		err = c.awaitLoads(ctx, j.items)
	}
	if err != nil {
		return nil, err
	}
	blocked := newBlockedCall(request.Request{Wait: true})
	if c.Config().Stacks {
		blocked.waiter.Request.Stack = callstack.Caller()
	}
	err = claim.DoLightly(func(b *shell.Budget) error {
		j.claim = b
		j.begin(&blocked.waiter)
		return nil
	})
	if err == nil {
		err = blocked.wait(ctx, c)
	}
	if err != nil {
		return nil, err
	}
	return j.finish(ctx, places)
}

// setItems gives the place of each item among the distinct ones.
func (j *claiming) setItems(items []Item) (places []int, err error) {
	if len(items) > request.MostAtOnce {
		return nil, j.cache.refuse(core.ErrTooLarge, "%d items, and the most is %d", len(items), request.MostAtOnce)
	}
	known := make(map[string]int, len(items))
	for _, item := range items {
		place, isKnown := known[item.Key]
		if !isKnown {
			place, known[item.Key], j.items = len(j.items), len(j.items), append(j.items, item)
		}
		if item.Size != j.items[place].Size {
			return nil, j.cache.refuse(core.ErrInvalid, "the item %.80q is given with two sizes", item.Key)
		}
		places = append(places, place)
	}
	return places, j.cache.checkItems(j.items)
}

// awaitLoads lets the Loads of some items end, so that those are not made twice.
func (c *Cache) awaitLoads(ctx context.Context, items []Item) error {
	var loads []*flight
	c.inTurn(func() {
		for _, item := range items {
			if f := c.flights[item.Key]; f != nil && f.isLoad {
				loads = append(loads, f)
			}
		}
	})
	for _, f := range loads {
		select {
		case <-f.done:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return request.Ended(ctx, c.Config().Place)
	}
	return nil
}

// finish waits until the items have their bytes, and gives a handle for each place.
func (j *claiming) finish(ctx context.Context, places []int) (refs []handle.Ref, err error) {
	c := j.cache
	for i := 0; i < len(j.flights) && err == nil; i++ {
		select {
		case <-j.flights[i].done:
			err = j.flights[i].err
		case <-ctx.Done():
			err = request.Ended(ctx, c.Config().Place)
		}
	}
	given := make([]bool, len(j.items))
	for _, place := range places {
		ref := c.Granted(j.keys[place], j.items[place].Size)
		if given[place] {
			var retainErr error
			ref, retainErr = ref.Retain()
			err = cmp.Or(err, retainErr)
		}
		refs, given[place] = append(refs, ref), true
	}
	if err == nil {
		return refs, nil
	}
	c.inTurn(func() {
		for _, f := range j.flights {
			f.jobs--
			f.endIfUnwanted()
		}
	})
	_ = handle.FreeAll(refs) // their owner may have ended
	return nil, err
}
