package caching

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
)

// This file serves Get and Load in turns.

// errAgain makes a request that waited begin anew, since its key's entry is no longer the one that it waited for.
var errAgain = errors.New("allot: the entry has changed")

// Loader is the function of a Load.
type Loader func(context.Context) (handle.Ref, error)

// A getting is a Get or a Load. It takes the waiter's answer before the caller does, so that errAgain never reaches the caller.
type getting struct {
	lending.Reply
	cache  *Cache
	waiter *lending.Waiter
	wait
	load   Loader          // or nil
	values context.Context // gives load's context its values
	flight *flight         // the flight that the request waits for, or nil
	size   int             // of the value, once the request is answered; the waiter is then no longer the request's
}

// hitNow gives a handle if nothing has to be waited for. Otherwise it gives ErrMiss, or errAgain if get must decide.
func (c *Cache) hitNow(key string, r *request.Request, loads bool) (ledger.Key, error) {
	if c.budget.Refusal != nil {
		return 0, c.budget.Refusal
	}
	id := c.find(key)
	if id == 0 && !loads {
		c.stats.Misses++
		return 0, ErrMiss
	}
	if !c.isWhole(id) {
		return 0, errAgain
	}
	admitted := admission.Request{Budget: &c.budget.Budget, Counts: true}
	c.toHold(&admitted, c.table.At(id))
	if !c.caches.state.Waiters.MayHold(admitted) {
		return 0, errAgain
	}
	return c.hit(id, r, nil), nil
}

func (c *Cache) hit(id entries.ID, r *request.Request, waited *admission.Entry) ledger.Key {
	c.stats.Hits++
	c.table.At(id).Use()
	return c.issue(id, r, waited)
}

// get answers a waiter, or parks it. The caller has set the waiter's Request and Reply.
func (c *Cache) get(key string, w *lending.Waiter, values context.Context, load Loader) *getting {
	g := &getting{Reply: w.Reply, cache: c, waiter: w, wait: wait{key: key}, load: load, values: values}
	w.Budget, w.Reply, w.Special = &c.budget.Budget, g, g
	g.begin()
	return g
}

func (g *getting) begin() {
	c, w := g.cache, g.waiter
	id, f := c.find(g.key), c.flights[g.key]
	switch {
	case c.budget.Refusal != nil:
		g.Answer(0, c.budget.Refusal)
	case c.isWhole(id):
		g.hold(id)
	case !w.Request.Wait || id == 0 && g.load == nil:
		c.stats.Misses++
		g.Answer(0, ErrMiss)
	case f != nil:
		f.join(g)
	case c.running >= mostFlights:
		g.Answer(0, c.refuse(core.ErrOutOfMemory, "%d loads and copies are under way, the most allowed", c.running))
	case id != 0:
		c.startPromotion(g.key, id).join(g)
	default:
		c.startLoad(g).join(g)
	}
}

func (g *getting) hold(id entries.ID) {
	c, w := g.cache, g.waiter
	c.caches.state.RecallLeases()
	w.Request.Size, w.Request.Tag = c.table.At(id).Size, g.key
	key, mustPark, err := c.caches.state.Waiters.RequestSpecial(w)
	if !mustPark {
		g.Answer(key, err)
		return
	}
	c.beginWait(&g.wait, w)
	c.caches.state.Waiters.Park(w, time.Now())
}

// ready gives the entry, if it can be held.
func (g *getting) ready() entries.ID {
	c := g.cache
	if id := c.table.Find(g.key); c.isWhole(id) && !c.hasExpired(c.table.At(id)) {
		return id
	}
	return 0
}

// Admitted implements lending.Special.
func (g *getting) Admitted() admission.Request {
	c := g.cache
	r := admission.Request{Budget: &c.budget.Budget, Shape: c.table.Hash(g.key), Try: !g.waiter.Request.Wait, Counts: true}
	if id := g.ready(); id != 0 {
		c.toHold(&r, c.table.At(id))
	}
	return r
}

// Grant implements lending.Special.
func (g *getting) Grant(_ admission.Request, waited *admission.Entry) (ledger.Key, admission.Obstacle, error) {
	id := g.ready()
	if id == 0 {
		return 0, admission.None, errAgain
	}
	return g.cache.hit(id, &g.waiter.Request, waited), admission.None, nil
}

// Answer implements lending.Reply.
func (g *getting) Answer(key ledger.Key, err error) {
	g.cache.endWait(&g.wait)
	if f := g.flight; f != nil {
		g.flight = nil
		f.endIfUnwanted()
		if request.IsWithdrawn(err) {
			err = request.Withdrawn(fmt.Errorf("allot: %v: %s: the value of %.80q was still being loaded or copied", g.cache.Config().Place, g.cache.Name(), g.key))
		}
	}
	if errors.Is(err, errAgain) {
		g.begin()
	} else {
		g.size = g.waiter.Request.Size
		g.Reply.Answer(key, err)
	}
}
