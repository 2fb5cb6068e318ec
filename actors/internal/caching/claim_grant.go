package caching

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/treap"
)

// This file gets a job its entries and its claim, all at once. A job that held some of those while it waited for the rest could deadlock.

// A claiming is one call of Claim.
type claiming struct {
	lending.Reply
	cache  *Cache
	waiter *lending.Waiter
	values context.Context
	items  []Item // no two have the same key
	claim  *shell.Budget
	waits  []wait
	// refills says that the job fits only if its costly items are dropped, and filled anew.
	refills bool

	// These are the answer.
	keys    []ledger.Key
	flights []*flight // the items that are still being filled
}

// begin answers the waiter, or parks it.
func (j *claiming) begin(w *lending.Waiter) {
	c, waiters := j.cache, &j.cache.caches.state.Waiters
	j.Reply, j.waiter = w.Reply, w
	w.Budget, w.Reply, w.Special = &c.budget.Budget, j, j
	w.Request.Via, w.Request.Priority = request.Owner{PID: j.claim.Scope().Terms().Defaults.Owner}, j.claim.Scope().Terms().Defaults.Priority
	for _, item := range j.items {
		c.find(item.Key) // which drops it if it has expired
		w.Request.Size += item.Size
	}
	if err := cmp.Or(c.budget.Refusal, j.claim.Refusal); err != nil {
		j.Answer(0, err)
		return
	}
	c.caches.state.RecallLeases()
	_, mustPark, err := waiters.RequestSpecial(w)
	if !mustPark {
		j.Answer(0, err)
		return
	}
	j.waits = make([]wait, len(j.items))
	for i, item := range j.items {
		j.waits[i].key = item.Key
		c.beginWait(&j.waits[i], w)
	}
	waiters.Park(w, time.Now())
}

// Answer implements lending.Reply.
func (j *claiming) Answer(_ ledger.Key, err error) {
	for i := range j.waits {
		j.cache.endWait(&j.waits[i])
	}
	j.Reply.Answer(0, err)
}

// resident gives an item's entry if that has its block, or needs none.
func (j *claiming) resident(item Item) entries.ID {
	if id := j.cache.table.Find(item.Key); id != 0 && j.cache.table.At(id).State&resident != 0 {
		return id
	}
	return 0
}

// Admitted implements lending.Special.
func (j *claiming) Admitted() admission.Request {
	j.refills = false
	if r := j.measure(); j.cache.caches.books.Queue.CouldServe(r) {
		return r
	}
	j.refills = true
	return j.measure()
}

// isCostly reports whether to hold an idle entry would keep more memory than a new block takes, as for a small entry in a large chunk.
func (c *Cache) isCostly(id entries.ID) bool {
	e := c.table.At(id)
	return e.Block != 0 && c.mayGo(e) && c.caches.units.Cost(c.blockOf(e).Memory.Block) > c.caches.memory.WorstTaken(memory.Spec{Size: e.Size, Alignment: 1})
}

// measure describes the whole job to admission: the holds, the new blocks and the claim.
func (j *claiming) measure() admission.Request {
	c, books := j.cache, j.cache.caches.books
	r := admission.Request{Budget: &c.budget.Budget, Beside: j.claim.Figures().Limit, Priority: j.waiter.Request.Priority, Counts: true}
	page := max(c.caches.memory.Granule(), 1)
	for _, item := range j.items {
		r.Shape = treap.Scramble(r.Shape) + c.table.Hash(item.Key)
		if id := j.resident(item); id != 0 && (!j.refills || !c.isCostly(id)) {
			c.toHold(&r, c.table.At(id))
		} else if item.Size > 0 {
			extent, _ := books.Tenants.Measure(item.Size, 1, 0, ledger.NoCount)
			r.Size, r.Shown, r.Extent = r.Size+int64(item.Size), r.Shown+int64(item.Size), r.Extent+extent
		}
	}
	r.Extent = (r.Extent + page - 1) / page * page
	r.Worst = r.Extent
	return r
}

// Grant implements lending.Special.
func (j *claiming) Grant(admitted admission.Request, waited *admission.Entry) (ledger.Key, admission.Obstacle, error) {
	c := j.cache
	if j.claim.Refusal != nil {
		return 0, admission.None, j.claim.Refusal
	}
	missing := &request.All{Sizes: make([]int, len(j.items)), Keys: make([]ledger.Key, len(j.items))}
	for i, item := range j.items {
		if id := c.find(item.Key); id != 0 && c.table.At(id).Size != item.Size {
			return 0, admission.None, c.refuse(core.ErrInvalid, "the item %.80q has a Size of %d, and its entry %d", item.Key, item.Size, c.table.At(id).Size)
		}
		if id := j.resident(item); id != 0 && j.refills && c.isCostly(id) {
			(&eviction{Caches: c.caches}).evict(c, id)
			c.caches.putSpent()
			if j.resident(item) != 0 {
				return 0, admission.AwaitsReclaim, core.ErrOutOfMemory // a copy still reads the block
			}
		}
		if j.resident(item) == 0 {
			missing.Sizes[i] = item.Size
		}
	}
	if obstacle, err := j.allocate(admitted, missing, waited); err != nil {
		return 0, obstacle, err
	}
	j.holdAll(missing.Keys, waited)
	c.caches.books.Queue.Begin(&j.claim.Budget)
	return 0, admission.None, nil
}

// allocate gets the blocks of the missing items. It keeps the job's other entries from being evicted for those blocks.
func (j *claiming) allocate(admitted admission.Request, missing *request.All, waited *admission.Entry) (admission.Obstacle, error) {
	c := j.cache
	if len(j.items) == 0 || slices.Max(missing.Sizes) == 0 {
		return admission.None, nil
	}
	var holds admission.Request
	for _, item := range j.items {
		if id := j.resident(item); id != 0 {
			c.toHold(&holds, c.table.At(id))
			c.table.At(id).State |= wanted
			defer c.unwant(id)
		}
	}
	r := request.Request{All: missing, Wait: true}
	r.Uninitialized = c.budget.Parent().Slot == 0 // outside shares nothing is cleared
	return c.caches.books.GrantNew(admitted, holds.Extent, &r, waited)
}

func (c *Cache) unwant(id entries.ID) {
	e := c.table.At(id)
	e.State &^= wanted
	if e.State&leaving == 0 {
		c.policy.Offer(id)
	}
}

// holdAll gives the job a handle of each item, and starts to fill the missing ones.
func (j *claiming) holdAll(blocks []ledger.Key, waited *admission.Entry) {
	c := j.cache
	var fills []fill
	for i, item := range j.items {
		id := j.resident(item)
		if id != 0 {
			c.stats.Hits++
			c.table.At(id).Use()
		} else {
			fills = append(fills, j.beginFill(item, blocks[i]))
			id = fills[len(fills)-1].id
		}
		r := j.waiter.Request
		j.keys = append(j.keys, c.issue(id, &r, waited))
		if f := c.flights[item.Key]; f != nil {
			f.jobs++
			j.flights = append(j.flights, f)
		}
	}
	if len(fills) > 0 {
		c.start(func() error {
			for _, f := range fills {
				c.runFill(f)
			}
			return nil
		}, nil)
	}
}
