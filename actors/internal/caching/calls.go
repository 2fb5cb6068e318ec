package caching

import (
	"context"
	"errors"
	"time"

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

// Stats is cache.Cache.Stats.
func (c *Cache) Stats(ctx context.Context) (backend.CacheStats, error) {
	return shell.Ask(ctx, &c.Scope, func(*shell.Budget) backend.CacheStats { return c.currentStats() })
}
