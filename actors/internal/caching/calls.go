package caching

import (
	"context"
	"errors"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// This file is the typed calls of a cache, but for Claim. They run on the caller's goroutine.

// Open makes a cache in a budget. It calls caches in a turn, for the Caches of the budget's device.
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

// getInTurns first tries what needs no waiter, which is most hits and misses.
func (c *Cache) getInTurns(ctx context.Context, key string, mayWait, lacksLease bool, load Loader) (handle.Ref, error) {
	stack := c.callerStack()
	var ref handle.Ref
	err := c.DoLightly(func(*shell.Budget) error {
		r := request.Request{Stack: stack}
		got, err := c.hitNow(key, &r, load != nil)
		if err == nil && lacksLease {
			c.lease()
		}
		ref = c.Granted(got, r.Size)
		return err
	})
	if errors.Is(err, errAgain) {
		var g *getting
		var got ledger.Key
		got, err = c.AwaitKeyLightly(ctx, func(_ *shell.Budget, w *lending.Waiter) {
			w.Request = request.Request{Stack: stack, Wait: mayWait}
			g = c.get(key, w, ctx, load)
		})
		if err == nil {
			ref = c.Granted(got, g.size)
		}
	}
	if err != nil {
		return handle.Ref{}, err
	}
	return ref, nil
}

func (c *Cache) callerStack() callstack.Stack {
	if !c.Config().Stacks {
		return callstack.Stack{}
	}
	return callstack.Caller()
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

// Stats is cache.Cache.Stats.
func (c *Cache) Stats(ctx context.Context) (backend.CacheStats, error) {
	return shell.Ask(ctx, &c.Scope, func(*shell.Budget) backend.CacheStats { return c.currentStats() })
}
