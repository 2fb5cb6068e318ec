package caching

import (
	"cmp"
	"context"
	"errors"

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
	isLoad bool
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

func (f *flight) join(g *getting) {
	if f.isLoad {
		f.cache.stats.Misses++
	}
	g.flight = f
	f.cache.caches.state.Waiters.ParkIn(&f.getters, g.waiter)
}

func (f *flight) isAttached() bool { return f.cache.flights[f.key] == f }

// detach has the value kept out of the cache, and later callers ask anew. Those that wait for a Load still get it.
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

// askAgain has those that wait for it begin anew. It must be detached.
func (f *flight) askAgain() { f.answer(errAgain) }

func (f *flight) answer(err error) {
	for w := range f.getters.All() {
		f.cache.caches.state.Waiters.AnswerIn(w, 0, err)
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
			key = c.issue(id, &w.Request, nil) // its room is counted already, so there is nothing to judge
		}
		if err == nil && !f.isLoad {
			c.stats.Hits++
		}
		c.caches.state.Waiters.AnswerIn(w, key, err)
	}
	f.err = err
	f.cancel()
	close(f.done)
}

func (c *Cache) startLoad(key string, values context.Context, load Loader) *flight {
	f := c.newFlight(values, key)
	f.isLoad = true
	var loaded handle.Ref
	var loadErr error // as it is, and not as one of allot's kinds
	c.start(func() error {
		loaded, loadErr = load(f.ctx)
		return nil
	}, func(crash error) {
		if err := cmp.Or(crash, loadErr, c.checkPut(loaded)); err != nil {
			c.discard(loaded)
			f.end(0, err)
		} else {
			c.endLoad(f, loaded)
		}
	})
	return f
}

func (c *Cache) discard(ref handle.Ref) {
	if ref.Key() != 0 {
		ref.Discard()
	}
}

func (c *Cache) endLoad(f *flight, loaded handle.Ref) {
	if f.isAttached() && c.couldKeep(int64(loaded.Size()), costOf(f.key, loaded.Size())) {
		id := c.add(f.key, loaded.Size())
		c.shelve(id, loaded.Key())
		c.complete(id)
		f.end(id, nil)
		return
	}
	// The value is for its callers alone.
	id := c.add(f.key, loaded.Size())
	c.shelve(id, loaded.Key())
	c.table.At(id).State |= filling // which keeps it until they have their handles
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
		if errors.Is(err, errAgain) || err == nil && !isCurrent {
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
