package caching

import (
	"errors"
	"math"

	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/ledger"
)

// This file drops idle entries when their room is needed.
//
// The policy says which entry should go. But room comes free in whole pages or chunks, and an eighth of small entries in the policy's order
// leaves hardly any page empty. So a request that is much larger than a victim also takes the entries that share the victim's pages. One
// that is smaller than a page or chunk needs only a hole, and takes the victim's neighbours.

const (
	mostEvictionsInATurn = 2048
	// A request takes a victim's mates if it is this many times larger, or once victims of its own size have not helped it.
	matesFactor = 16
	// Above this, a page or chunk hardly ever comes free by chance.
	smallPage = 64 << 10
	// A small request first takes this many victims alone. Their holes serve later requests.
	loneVictims = 3
	// The free bytes that keepSlack aims at are this part of the idle entries.
	slackPart = 16
	// A search for a row of idle entries looks at so many.
	mostLooks = 1 << 16
)

// ErrLeaving means that entries will make room once they have been copied to a lower tier.
var ErrLeaving = errors.New("allot: entries are on their way to a lower tier")

// Need is what an attempt to get memory takes.
type Need struct {
	Size   int64  // rounded up as the allocator does
	Leave  int64  // what must still be free beside it, for claims and the Min of shares
	Tenant uint32 // the slot of the request's budget
	// InAHole says that the new block could lie between the device's own blocks.
	InAHole    bool
	Try, Spare bool // the request is a TryAlloc; it is IfSpare
}

// WithRoom repeats an attempt that was admitted, and evicts in between, for as long as that can help it.
func (cs *Caches) WithRoom(need Need, attempt func() error) error {
	m, page := cs.memory, max(cs.memory.Granule(), 1)
	cost := (need.Size + page - 1) / page * page
	room := m.Confine(cs.idle > 0 && m.InUse()+cost+need.Leave <= m.Keep())
	ev := eviction{Caches: cs, size: need.Size, mayCopy: !need.Try && !cs.isWithinMin(need)}
	for {
		err := attempt()
		driverRefused := memory.IsDriverRefusal(err)
		if err == nil && cs.hasFilled && !need.Spare {
			ev.keepSlack(room, cost)
		}
		if cs.idle == 0 || need.Spare || !errors.Is(err, core.ErrOutOfMemory) || errors.Is(err, core.ErrDevice) {
			return err
		}
		occupied, victims := m.Occupied(), ev.victims
		isSmall, couldFit := need.InAHole && need.Size < m.Page(), m.InUse()+cost+need.Leave <= room
		switch {
		case ev.mayCopy && cs.leaving >= max(need.Size, occupied+cost-room): // enough is on its way to a lower tier
		case !couldFit && need.InAHole && need.Leave == 0:
			ev.anyRow(math.MaxInt64)
		case !couldFit && need.InAHole && ev.victims == 0: // once only, since the allocator may prefer a hole that it must not use
			ev.anyRow(0)
		case !couldFit: // not even if every idle entry went
		case driverRefused || m.IsUsers():
			ev.downTo(occupied - cost)
		case need.Leave > 0 && m.BusyBytes() == 0 && m.InUse()+need.Leave+max(cost+m.Granule(), cs.units.LargestIdleChunk()) > room:
			ev.downTo(occupied - 1) // to lie beside idle entries would keep their page or chunk too
		case occupied+cost+m.Page() <= room: // the request does not lack room, even if it takes a whole chunk
		case isSmall:
			ev.forAHole()
		default:
			ev.downTo(min(room-cost, occupied-page))
			cs.hasFilled = page > 1
		}
		cs.putSpent()
		switch {
		case cs.evictions >= mostEvictionsInATurn:
			cs.goOnLater()
			return memory.ErrLater
		case ev.victims > victims:
		case cs.leaving > 0 && ev.mayCopy:
			return ErrLeaving
		case cs.reading > 0: // that ends soon, whatever the tier does
			return memory.ErrLater
		default:
			return err
		}
	}
}

// isWithinMin reports whether a request fits in a share's Min beside that share's own idle entries. Its victims are then a neighbour's,
// and it must not wait for their copies.
func (cs *Caches) isWithinMin(need Need) bool {
	for share := cs.books.Budgets.At(need.Tenant); share != nil; share = share.Parent() {
		if f := share.Figures(); f.Min > 0 {
			return f.Used+cs.idleIn[share]+need.Size <= f.Min
		}
	}
	return false
}

// keepSlack evicts a little ahead of need, once the caches have filled the device.
//
// With no free bytes, the only hole for a new block is that of its own victims, which seldom fits, so nearly every request would move pages.
// With some, one of the many holes fits as it is. A request that was granted pays for little more than its own size.
// Room that is promised to a claim or a Min is slack too, until it is taken.
func (ev *eviction) keepSlack(room, cost int64) {
	ev.mayCopy = true // the request has its memory, so it waits for no copy
	free := room - ev.memory.InUse() - (ev.idle - ev.leaving)
	goal := min(ev.bytes+ev.idle/slackPart-free, cost+cost/8)
	for ev.bytes < goal && ev.evictions < mostEvictionsInATurn {
		c, id := ev.victim()
		if c == nil || c.aboveMin() <= 0 || ev.bytes+int64(c.table.At(id).Size) > ev.idle/slackPart {
			break
		}
		ev.evict(c, id)
	}
	ev.putSpent()
}

// goOnLater asks for another turn. Any turn may come to need one, and if each got its own, others would wait behind ever more of them.
func (cs *Caches) goOnLater() {
	if cs.goesOn {
		return
	}
	cs.goesOn = true
	cs.post(func() {
		cs.goesOn = false
		cs.books.NoteChange()
	})
}

// Trim evicts until no more than so much is occupied, if it can. It reports whether more is yet to go.
func (cs *Caches) Trim(most int64) (busy bool) {
	if !cs.HasIdle() || cs.memory.Occupied() <= most {
		return false
	}
	ev := eviction{Caches: cs, size: cs.memory.Occupied() - most, mayCopy: true}
	ev.downTo(most)
	cs.putSpent()
	if cs.evictions >= mostEvictionsInATurn {
		cs.goOnLater()
		return true
	}
	return cs.leaving > 0
}

// downTo evicts until at most so many bytes are occupied, not counting the entries that are leaving. With a user's allocator, whose holes
// are unknown, it stops once it has freed the difference.
func (ev *eviction) downTo(most int64) {
	most = max(most, ev.memory.InUse())
	isUsers, goal := ev.memory.IsUsers(), ev.bytes+ev.memory.Occupied()-most
	for ev.evictions < mostEvictionsInATurn && ev.memory.Occupied()-ev.onItsWay() > most && (!isUsers || ev.bytes < goal) {
		if !ev.mayCopy && ev.dropLeaving() {
			continue
		}
		c, id := ev.victim()
		if c == nil {
			return
		}
		var mates []uintptr
		if e := c.table.At(id); e.Block != 0 && ev.takesMates(int64(e.Size)) {
			ev.units.Mates(c.blockOf(e).Memory.Block, func(site uintptr) { mates = append(mates, site) })
		}
		ev.evict(c, id)
		ev.evictAt(mates)
		ev.putSpent()
	}
}

// takesMates reports whether the entries that share a page or chunk with a victim of some size go with it.
func (ev *eviction) takesMates(victim int64) bool {
	unit := ev.memory.Page()
	return ev.size >= matesFactor*victim || ev.bytes >= ev.size || unit > smallPage && victim < 2*unit
}

func (ev *eviction) onItsWay() int64 {
	if ev.mayCopy {
		return ev.leaving
	}
	return 0
}

// forAHole evicts for a request that is smaller than a page or chunk.
func (ev *eviction) forAHole() {
	if !ev.mayCopy && ev.dropLeaving() {
		return
	}
	c, id := ev.victim()
	switch {
	case c == nil:
	case ev.victims < loneVictims && int64(c.table.At(id).Size)*matesFactor > ev.size:
		ev.evict(c, id)
	case !ev.row(c, id, math.MaxInt64, new(int)):
		ev.downTo(ev.memory.Occupied() - 1)
	}
}

// anyRow is for a request that fits only between blocks that stay. It evicts nothing unless it finds such a place. No entry there may
// have more than mostCost of the footprint to itself.
func (ev *eviction) anyRow(mostCost int64) {
	looks := 0
	for _, c := range ev.all {
		c.policy.Victim() // which puts those that were used behind
		for id := range c.policy.Candidates() {
			if looks++; looks > mostLooks || ev.row(c, id, mostCost, &looks) {
				return
			}
		}
	}
}

// row evicts an entry and enough of its neighbours to make one hole for the request. It evicts nothing if they are too few, and reports which.
func (ev *eviction) row(c *Cache, id entries.ID, mostCost int64, looks *int) bool {
	e := c.table.At(id)
	suits := func(block *ledger.Block) bool {
		return block.Memory.Item == 0 && ev.units.Cost(block.Memory.Block) <= mostCost
	}
	if e.Block == 0 || !c.mayGo(e) || !suits(c.blockOf(e)) {
		return false
	}
	sites, found := ev.units.Row(c.blockOf(e).Memory.Block, int(ev.size), func(site uintptr) bool {
		*looks++
		other, id := ev.at(site)
		return other != nil && suits(other.blockOf(other.table.At(id)))
	})
	if found {
		ev.evict(c, id)
		ev.evictAt(sites)
	}
	return found
}

// trim keeps a cache under its Max, and reports whether it is done.
func (c *Cache) trim() bool {
	ev := eviction{Caches: c.caches, mayCopy: true}
	for c.stats.Bytes > c.bound() && ev.evictions < mostEvictionsInATurn {
		id := c.victim()
		if id == 0 {
			return true
		}
		ev.evict(c, id)
	}
	return c.stats.Bytes <= c.bound()
}

// trimShare keeps what a share holds, with its idle entries, under its Max, and reports whether it is done.
func (cs *Caches) trimShare(share *admission.Budget) bool {
	f := share.Figures()
	excess := f.Used + cs.idleIn[share] - f.Limit
	for _, c := range cs.all {
		if c.leavingBytes > 0 && c.budget.IsWithin(share) {
			excess -= c.leavingBytes
		}
	}
	ev := eviction{Caches: cs, mayCopy: true, within: share}
	for ev.bytes < excess && ev.evictions < mostEvictionsInATurn {
		c, id := ev.victim()
		if c == nil {
			return true
		}
		ev.evict(c, id)
	}
	return ev.bytes >= excess
}
