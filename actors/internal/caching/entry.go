package caching

import (
	"cmp"
	"math"
	"time"

	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
)

// This file is the life of an entry. add gives it a key, shelve a block, and complete makes it ready. unlink takes its key away, and
// removeIfUnused forgets it once the last holder has gone.

// The states of an entry.
const (
	resident entries.State = 1 << iota // the value is on the cache's own device
	unlinked                           // the key is gone, and the entry stays only for its holders
	filling                            // the block has yet to get its bytes
	leaving                            // the entry was evicted, and stays until it has been copied to a lower tier
	reading                            // that copy is reading the block now, so the block must stay
	wanted                             // a claim that is being granted is about to hold the entry
)

// isWhole reports whether an entry has its whole value on the cache's own device, and so can be held. id may be 0.
func (c *Cache) isWhole(id entries.ID) bool {
	return id != 0 && c.table.At(id).State&(resident|filling) == resident
}

func (c *Cache) hasExpired(e *entries.Entry) bool { return e.Expires != 0 && c.clock() >= e.Expires }

// find returns the entry of a key, or 0. It drops an entry that has expired.
func (c *Cache) find(key string) entries.ID {
	id := c.table.Find(key)
	if id != 0 && c.hasExpired(c.table.At(id)) {
		c.unlink(id)
		return 0
	}
	return id
}

func (c *Cache) blockOf(e *entries.Entry) *ledger.Block { return c.caches.books.Ledger.Block(e.Block) }

// checkPut refuses a buffer that cannot become an entry.
func (c *Cache) checkPut(ref handle.Ref) error {
	switch {
	case c.budget.Refusal != nil:
		return c.budget.Refusal
	case !ref.SameIssuer(c.Granted(0, 0)):
		return c.refuse(core.ErrInvalid, "the buffer is zero, or is not of this cache's device, or is a pool's")
	case ref.Key() == 0:
		return nil
	}
	c.caches.state.RecallLease(ref.Key())
	return cmp.Or(c.caches.books.CheckEntry(ref.Key(), ref.Size()), c.caches.state.Blocks.Works.CheckUnspoiled(ref.Key()))
}

func (c *Cache) put(key string, ref handle.Ref) error {
	if err := c.checkPut(ref); err != nil {
		return err
	}
	if cost := costOf(key, ref.Size()); !c.couldKeep(int64(ref.Size()), cost) {
		return c.refuse(core.ErrTooLarge, "an entry of %d bytes, its key and its place in the index included, and the most is %d", cost, c.bound())
	}
	superseded := c.flights[key]
	c.delete(key)
	id := c.add(key, ref.Size())
	c.shelve(id, ref.Key())
	c.complete(id)
	if superseded != nil {
		superseded.askAgain()
	}
	return nil
}

// delete ends a key's entry, and keeps out a value that is on its way for that key.
func (c *Cache) delete(key string) {
	if f := c.flights[key]; f != nil {
		f.detach()
	}
	if id := c.table.Find(key); id != 0 {
		c.unlink(id)
	}
}

func (c *Cache) deleteIfOpen(key string) error {
	if c.budget.Refusal != nil {
		return c.budget.Refusal
	}
	superseded := c.flights[key]
	c.delete(key)
	if superseded != nil && !superseded.isLoad() {
		superseded.askAgain()
	}
	return nil
}

func (c *Cache) add(key string, size int) entries.ID {
	id, e := c.table.Add(key)
	e.Size, e.Expires = size, 0
	c.stats.Entries++
	c.caches.noteIndex(+1, len(key))
	if int64(size) > c.largest {
		c.largest = int64(size)
		c.hits.RecallAll() // a lease could now hold more than mayLease allowed for
	}
	return id
}

// shelve moves the block of a handle to an entry, and ends the handle. The handle's key is 0 for an empty value.
func (c *Cache) shelve(id entries.ID, key ledger.Key) {
	cs, e := c.caches, c.table.At(id)
	e.State |= resident
	c.stats.Bytes += e.Cost()
	c.unsettle()
	if key == 0 {
		return
	}
	origin := cs.budgetOf(key)
	e.Block = cs.books.Shelve(key, &c.budget.Budget, uint32(id))
	block := c.blockOf(e)
	block.Memory.Item = cs.units.Add(memory.Entry{Block: block.Memory.Block, Tenant: origin.Slot})
	e.Addr, cs.bySite[cs.memory.Site(block.Memory.Block)] = block.Addr(), e.Block
	cs.books.NoteFootprint(origin)
	c.countIdle(e, +1)
	cs.NoteGrowth(c.budget.Parent())
	if block.IsPinned() {
		c.hold(id, nil)
	}
}

// complete makes an entry ready for hits and for eviction, once its value has all its bytes.
func (c *Cache) complete(id entries.ID) {
	e := c.table.At(id)
	e.State &^= filling
	if e.Block != 0 {
		c.caches.state.Blocks.Works.Freeze(e.Block)
	}
	if e.State&unlinked != 0 {
		return
	}
	if ttl := c.config.TTL; ttl > 0 && e.Expires == 0 {
		e.Expires = c.clock() + min(ttl, math.MaxInt64/2)
		c.byAge.Join(id)
		if c.byAge.Len() == 1 {
			c.caches.state.Timers.Set(&c.expiry, ttl, c.expire)
		}
	}
	c.policy.Offer(id)
	e.Ready.Store(e.Block != 0)
	c.reconsider(id)
}

// expire drops the entries whose time has come. It lets some gather, so that a busy cache has few such turns.
func (c *Cache) expire() {
	for dropped := 0; c.byAge.Len() > 0; dropped++ {
		id := c.byAge.First()
		wait := c.table.At(id).Expires - c.clock()
		if wait > 0 {
			wait = max(wait, min(c.config.TTL/16, time.Second))
		}
		if wait > 0 || dropped == mostEvictionsInATurn {
			c.caches.state.Timers.Set(&c.expiry, wait, c.expire)
			return
		}
		c.unlink(id)
	}
}

// unlink ends an entry in every tier. Its holders keep its block.
func (c *Cache) unlink(id entries.ID) {
	e := c.table.At(id)
	c.withdraw(id)
	c.stay(id)
	c.table.Unlink(id)
	c.policy.Withhold(id)
	c.byAge.Leave(id)
	c.dropCopies(id)
	c.stats.Entries--
	if e.State&resident != 0 {
		c.stats.Bytes -= e.Cost()
	}
	e.State |= unlinked
	c.reconsider(id)
	c.removeIfUnused(id)
}

// removeIfUnused forgets an entry that was unlinked, once nobody has its block.
func (c *Cache) removeIfUnused(id entries.ID) {
	e := c.table.At(id)
	if e.State&unlinked == 0 || e.State&(reading|filling) != 0 || e.Block != 0 && !c.blockOf(e).Idle {
		return
	}
	c.dropBlock(e)
	c.caches.noteIndex(-1, len(c.table.Key(id)))
	c.table.Remove(id)
	if c.closedUpTo != 0 || c.hasIdleTable() {
		c.unsettle()
	}
}

// dropBlock frees the block of an entry that is idle, and that hits without a turn can no longer take.
func (c *Cache) dropBlock(e *entries.Entry) {
	e.State &^= resident
	if e.Block == 0 {
		return
	}
	cs, block := c.caches, c.blockOf(e)
	c.countIdle(e, -1)
	delete(cs.bySite, cs.memory.Site(block.Memory.Block))
	cs.units.Remove(c.unitOf(block))
	cs.books.Unshelve(e.Block)
	e.Block = 0
}

func (c *Cache) unitOf(block *ledger.Block) memory.Entry {
	return memory.Entry{Block: block.Memory.Block, Tenant: block.Memory.Item, Cache: c.budget.Slot}
}

func (c *Cache) countIdle(e *entries.Entry, sign int64) {
	cs, change := c.caches, sign*int64(e.Size)
	c.idle += change
	cs.idle += change
	for share := c.budget.Parent(); share.Slot != 0; share = share.Parent() {
		cs.idleIn[share] += change
		if cs.idleIn[share] == 0 {
			delete(cs.idleIn, share)
		}
	}
}
