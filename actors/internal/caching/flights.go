package caching

import (
	"cmp"
	"context"
	"errors"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
)

// This file gets an entry its value, once for all who ask meanwhile.

// Each flight has a goroutine.
const mostFlights = 1 << 16

// A flight is a value on its way: from a Load's function, from a lower tier, or from an Item's Fill.
type flight struct {
	cache  *Cache
	key    string
	loader *getting        // the Load whose function runs, or nil for a flight of another kind
	ctx    context.Context // ends when nobody wants the value any more
	cancel context.CancelFunc

	getters line.Line[*lending.Waiter]
	jobs    int // the calls of Claim that wait for it
	// done is closed once err is set.
	done chan struct{}
	err  error
}

func (c *Cache) newFlight(values context.Context, key string) *flight {
	f := &flight{cache: c, key: key, done: make(chan struct{})}
	f.ctx, f.cancel = context.WithCancel(context.WithoutCancel(values))
	c.flights[key] = f
	return f
}

func (f *flight) isLoad() bool { return f.loader != nil }

func (f *flight) join(g *getting) {
	if f.isLoad() {
		f.cache.stats.Misses++
	}
	g.flight = f
	f.cache.caches.state.Waiters.ParkIn(&f.getters, g.waiter)
}

func (f *flight) isAttached() bool { return f.cache.flights[f.key] == f }

// detach keeps the flight's value out of the cache, and makes later callers ask anew. The callers that wait for a Load still get the value.
func (f *flight) detach() {
	c := f.cache
	if !f.isAttached() {
		return
	}
	delete(c.flights, f.key)
	if id := c.table.Find(f.key); id != 0 && c.table.At(id).State&filling != 0 {
		c.unlink(id)
	}
}

// askAgain makes the flight's getters begin anew. The flight must be detached.
func (f *flight) askAgain() {
	for w := range f.getters.All() {
		f.cache.caches.state.Waiters.AnswerIn(w, 0, errAgain)
	}
}

func (f *flight) endIfUnwanted() {
	if f.getters.Len()+f.jobs == 0 {
		f.detach()
		f.cancel()
	}
}

// end gives the getters the entry, which is resident, or else err.
func (f *flight) end(id entries.ID, err error) {
	c := f.cache
	if f.isAttached() {
		delete(c.flights, f.key)
	}
	for w := range f.getters.All() {
		var key ledger.Key
		if err == nil {
			key = c.issue(id, &w.Request, nil) // the value's room was granted to the load, so there is nothing to judge
		}
		if err == nil && !f.isLoad() {
			c.stats.Hits++
		}
		c.caches.state.Waiters.AnswerIn(w, key, err)
	}
	f.err = err
	f.cancel()
	close(f.done)
}

func (c *Cache) startLoad(g *getting) *flight {
	f := c.newFlight(g.values, g.key)
	f.loader = g
	var loaded handle.Ref
	var loadErr error // kept from start, which would wrap the user's error
	c.start(func() error {
		loaded, loadErr = g.load(f.ctx)
		return nil
	}, func(crash error) {
		err := cmp.Or(crash, loadErr)
		if err == nil {
			err = c.checkLoaded(loaded)
		}
		if hasGivenUp := g.flight != f; hasGivenUp && couldBeFromGivingUp(err) {
			err = errAgain // the other callers have functions of their own
		}
		if err != nil {
			c.discard(loaded)
			f.end(0, err)
		} else {
			c.endLoad(f, loaded)
		}
	})
	return f
}

// couldBeFromGivingUp reports whether a load's error is what it would get from using the context, claim or buffers of a caller that has gone.
func couldBeFromGivingUp(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, core.ErrClosed) || errors.Is(err, core.ErrFreed)
}

// checkLoaded refuses a value that its callers cannot hold. They hold it in the cache's share at once, so a value from outside that
// share, or from outside a share around it, must fit under that share's Max.
func (c *Cache) checkLoaded(loaded handle.Ref) error {
	if err := c.checkPut(loaded); err != nil || loaded.Key() == 0 {
		return err
	}
	origin := c.caches.budgetOf(loaded.Key())
	for share := c.budget.Parent(); !origin.IsWithin(share); share = share.Parent() {
		if f := share.Figures(); f.Used+int64(loaded.Size()) > f.Limit {
			return c.refuse(core.ErrOutOfMemory, "load has allocated %d bytes outside the cache's share, which has %d left; allocate from that share, which waits for room",
				loaded.Size(), max(f.Limit-f.Used, 0))
		}
	}
	return nil
}

func (c *Cache) discard(ref handle.Ref) {
	if ref.Key() != 0 {
		ref.Discard()
	}
}

func (c *Cache) endLoad(f *flight, loaded handle.Ref) {
	id := c.add(f.key, loaded.Size())
	c.shelve(id, loaded.Key())
	if f.isAttached() && c.couldKeep(int64(loaded.Size()), costOf(f.key, loaded.Size())) {
		c.complete(id)
		f.end(id, nil)
		return
	}
	// The value is for the flight's callers alone.
	c.table.At(id).State |= filling // keeps the entry until the callers have their handles
	c.unlink(id)
	f.end(id, nil)
	c.complete(id)
	c.removeIfUnused(id)
}

// startPromotion brings an entry back from a lower tier.
func (c *Cache) startPromotion(key string, id entries.ID) *flight {
	f := c.newFlight(context.Background(), key)
	source, size := c.watchCopies(id), c.table.At(id).Size
	var promoted handle.Ref
	c.start(func() (err error) {
		promoted, err = c.parent.Request(f.ctx, &request.Request{Options: uninitialized(key), Size: size, Wait: true})
		if err == nil && !c.copyUp(f.ctx, source, promoted) {
			err = errAgain
		}
		return err
	}, func(err error) {
		isCurrent := c.unwatch(source) && f.isAttached()
		if err == nil && !isCurrent {
			err = errAgain
		}
		if err != nil {
			c.discard(promoted)
		} else {
			c.shelve(id, promoted.Key())
			c.complete(id)
			c.notePromoted(id)
		}
		f.end(id, err)
	})
	return f
}

func uninitialized(tag string) request.Options {
	return request.Options{Given: request.Uninitialized | request.Tagged, Uninitialized: true, Tag: tag}
}
