package caching

import (
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/lease"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
)

// This file takes and ends holds on entries, in turns and without.

// hold makes an idle entry count in its budgets. The entry has a block. waited is the request that waited for it, or nil.
func (c *Cache) hold(id entries.ID, waited *admission.Entry) {
	cs, e := c.caches, c.table.At(id)
	if block := c.blockOf(e); block.Idle {
		if e.State&leaving != 0 {
			c.stay(id)
			e.Ready.Store(true)
		}
		c.countIdle(e, -1)
		cs.units.Hold(c.unitOf(block), +1)
		cs.books.Hold(block, waited)
		cs.books.NoteFootprint(&c.budget.Budget)
		cs.recount()
		c.reconsider(id)
	}
}

// issue gives a handle of an entry that is resident, or 0 if its value is empty.
func (c *Cache) issue(id entries.ID, r *request.Request, waited *admission.Entry) ledger.Key {
	e := c.table.At(id)
	r.Size = e.Size
	if e.Block == 0 {
		return 0
	}
	c.hold(id, waited)
	return c.caches.books.IssueEntry(e.Block, r.Stack, r.Who())
}

// released follows the end of a handle or a pin of an entry. After the last one, the entry is idle.
func (c *Cache) released(id entries.ID) {
	cs, e := c.caches, c.table.At(id)
	block := c.blockOf(e)
	if !block.IsFreed() || block.IsPinned() {
		// The holds of a hot key overlap, so its block never comes back by itself. A drain must see that they do end.
		e.Ends++
		if int(e.Ends) > block.Handles() && cs.books.Queue.Len() > 0 {
			e.Ends = 0
			cs.books.Renew(block)
		}
		return
	}
	e.Ends = 0
	cs.books.Rest(e.Block)
	cs.units.Hold(c.unitOf(block), -1)
	cs.books.NoteFootprint(&c.budget.Budget)
	cs.recount()
	c.countIdle(e, +1)
	c.reconsider(id)
	if e.State&unlinked == 0 {
		c.policy.Offer(id)
	}
	if c.stats.Bytes > c.bound() {
		c.unsettle()
	}
	c.removeIfUnused(id)
}

// toHold adds to a request what it would take to hold a resident entry.
func (c *Cache) toHold(r *admission.Request, e *entries.Entry) {
	r.Shown += int64(e.Size)
	if block := c.blockOf(e); block.Idle {
		r.Size += int64(e.Size)
		r.Extent += c.caches.units.Cost(block.Memory.Block)
		r.Worst = r.Extent
	}
}

// reconsider has the requests that wait to hold an entry judged again, since the cost of that hold has changed.
func (c *Cache) reconsider(id entries.ID) {
	if len(c.waiting) == 0 {
		return
	}
	if waiters := c.waiting[string(c.table.Key(id))]; waiters != nil {
		for w := range waiters.All() {
			c.caches.state.Waiters.Reconsider(w)
		}
	}
}

// A wait is a request's place among those that wait to hold a key.
type wait struct {
	key   string
	entry line.Entry[*lending.Waiter]
}

func (c *Cache) beginWait(at *wait, w *lending.Waiter) {
	if c.waiting[at.key] == nil {
		c.waiting[at.key] = new(line.Line[*lending.Waiter])
	}
	c.waiting[at.key].Join(&at.entry, w)
}

func (c *Cache) endWait(at *wait) {
	if in := at.entry.Line(); in != nil && in.Len() == 1 {
		delete(c.waiting, at.key)
	}
	at.entry.Leave()
}

// hitWithoutATurn is for any goroutine. lacksLease says that the entry was ready, and that no lease was free.
func (c *Cache) hitWithoutATurn(key string) (_ handle.Ref, hit, lacksLease bool) {
	table := c.shown.Load()
	id := table.Guess(key)
	if id == 0 || !table.At(id).Ready.Load() {
		return handle.Ref{}, false, false
	}
	taken := c.hits.Take(uint32(id))
	if taken == 0 {
		return handle.Ref{}, false, true
	}
	e := table.At(id)
	if e.Ready.Load() && c.hits.Keep(taken, func() uintptr { return e.Addr }) && string(table.Key(id)) == key && !c.hasExpired(e) {
		e.Use()
		return c.Granted(taken, e.Size), true, false
	}
	c.falseHits.Add(1)
	_ = c.Granted(taken, 0).Free() // the handle is stale if the entry had gone by the time of a recall
	return handle.Ref{}, false, false
}

// withdraw ends the hits without a turn on an entry. If such a hit has the entry now, the books learn that it is held.
func (c *Cache) withdraw(id entries.ID) {
	if c.table.At(id).Ready.Swap(false) {
		c.hits.RecallOf(uint32(id))
	}
}

// mayLease reports whether a request could be granted even if so many leases held the largest entries, unknown to the books.
func (c *Cache) mayLease(leases int, r admission.Request) bool {
	return c.caches.books.Queue.MayOverlook(&c.budget.Budget, min(int64(leases)*(c.largest+2*c.Config().Page), c.idle+c.caches.units.Idle()), r)
}

// lease adds a lease, with which a later hit needs no turn, unless the room that it could hold is needed.
func (c *Cache) lease() {
	books := c.caches.books
	if c.Config().Stacks || books.Queue.Len() > 0 || !c.mayLease(c.hits.Len()+1, admission.Request{Budget: &c.budget.Budget}) {
		return
	}
	if c.hits.Len() == lease.MostHits {
		c.hits.RecallAll() // their hints may be lost
	}
	if ended := books.Ledger.LendSlot(); !c.hits.Add(ended) {
		books.Ledger.TakeSlotBack(ended, 0)
	}
	if !c.isLeasing {
		c.isLeasing, c.caches.leasing = true, append(c.caches.leasing, c)
	}
}

// recalled enters a recalled lease in the books: the hits that it served, and the entry that it holds now, or 0.
func (c *Cache) recalled(key ledger.Key, entry uint32, takes int64) {
	c.stats.Hits += takes
	id := entries.ID(entry)
	if id == 0 || id >= c.table.Bound() || c.table.At(id).Block == 0 { // it may name an entry of an earlier table
		c.caches.books.Ledger.TakeSlotBack(key, 0)
		return
	}
	c.hold(id, nil)
	c.caches.books.InstallEntry(key, c.table.At(id).Block)
}
