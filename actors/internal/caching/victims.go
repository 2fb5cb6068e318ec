package caching

import (
	"math"

	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/entries"
)

// This file chooses the next victim among the caches of a device, and makes it go. evict.go says how many victims a request takes.

// An eviction is the victims of one request, or of one bound.
type eviction struct {
	*Caches
	size    int64             // the bytes that are needed
	mayCopy bool              // the request can wait while victims are copied to a lower tier
	within  *admission.Budget // the share whose caches give way, or nil for all
	victims int               // so far
	bytes   int64             // of the victims so far
}

// victim gives the entry that should go next: of the share that holds most above its Min.
func (ev *eviction) victim() (*Cache, entries.ID) {
	for {
		var best *Cache
		var mostAbove int64
		for _, c := range ev.all {
			if c.idle == c.leavingBytes || c.policy.IsEmpty() || ev.within != nil && !c.budget.IsWithin(ev.within) {
				continue
			}
			if above := c.aboveMin(); best == nil || above > mostAbove || above == mostAbove && c.idle > best.idle {
				best, mostAbove = c, above
			}
		}
		if best == nil {
			return nil, 0
		}
		if id := best.victim(); id != 0 {
			return best, id
		}
	}
}

// aboveMin returns the least by which the shares around the cache exceed their Min, idle entries included.
func (c *Cache) aboveMin() int64 {
	share := c.budget.Parent()
	if share.Slot == 0 {
		return c.idle
	}
	above := int64(math.MaxInt64)
	for ; share.Slot != 0; share = share.Parent() {
		f := share.Figures()
		above = min(above, f.Used+c.caches.idleIn[share]-f.Min)
	}
	return above
}

// victim returns the policy's next victim that may go now, or 0. The entries that it passes over are offered again when they may go.
func (c *Cache) victim() entries.ID {
	id := c.policy.Victim()
	for ; id != 0 && !c.mayGo(c.table.At(id)); id = c.policy.Victim() {
		c.policy.Withhold(id)
	}
	return id
}

func (c *Cache) mayGo(e *entries.Entry) bool {
	return e.State&(wanted|filling|unlinked) == 0 && (e.Block == 0 || c.blockOf(e).Idle)
}

// at gives the entry at a site, if it may go.
func (cs *Caches) at(site uintptr) (*Cache, entries.ID) {
	block := cs.books.Ledger.Block(cs.bySite[site])
	if c, id := cs.bySlot[block.Budget], entries.ID(block.Entry); id != 0 && c.mayGo(c.table.At(id)) {
		return c, id
	}
	return nil, 0
}

func (ev *eviction) evictAt(sites []uintptr) {
	for _, site := range sites {
		if c, id := ev.at(site); c != nil {
			ev.evict(c, id)
		}
	}
}

// evict makes an idle entry go, now or once it has been copied. The entry stays if a hit that took no turn turns out to hold it.
func (ev *eviction) evict(c *Cache, id entries.ID) {
	e := c.table.At(id)
	if e.State&leaving != 0 && (ev.mayCopy || e.State&reading != 0) {
		return
	}
	ev.evictions++
	ev.victims++
	c.withdraw(id)
	if !c.mayGo(e) {
		e.Ready.Store(true)
		return
	}
	ev.bytes += int64(e.Size)
	c.policy.Evicted(id)
	if e.State&reading != 0 { // a copy that was given up has yet to let go of its block
		c.beginLeaving(id)
	} else if !ev.mayCopy || !c.sendDown(id) {
		c.drop(id)
	}
}

// drop takes an entry that was withdrawn and is idle off the cache's own device. Its key stays if a lower tier has a copy.
func (c *Cache) drop(id entries.ID) {
	e := c.table.At(id)
	c.stats.Evictions++
	if !c.hasCopy(id) {
		c.unlink(id)
		return
	}
	c.stay(id)
	e.Ready.Store(false)
	c.policy.Withhold(id)
	c.stats.Bytes -= e.Cost()
	c.dropBlock(e)
	c.noteOnlyBelow(id)
	c.reconsider(id)
}

// dropLeaving drops an entry without waiting for its copy, and reports whether there was one.
func (ev *eviction) dropLeaving() bool {
	for _, c := range ev.all {
		for id := c.leavers.First(); id != 0; id = c.leavers.After(id) {
			if c.table.At(id).State&(reading|wanted) == 0 {
				ev.evict(c, id)
				ev.putSpent()
				return true
			}
		}
	}
	return false
}
