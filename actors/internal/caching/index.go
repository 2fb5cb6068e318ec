package caching

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/account"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/process"
	"github.com/allot/allot/internal/timers"
)

// This file has the index of the caches give way to the process's budget. It is on the Go heap wherever the values are, and with small
// values it is most of what a cache takes.
//
// An entry that goes leaves its place to the next, and gives the heap nothing back. Only a cache that is empty does that, and the records of
// the ledger and the allocator stay even then. So the indexes are bounded beforehand, and are emptied if that was not enough.

const (
	// An index that is smaller than this is not worth a look.
	leastWatchedIndex = 1 << 20
	lookAtIndexEvery  = time.Second
	// The indexes of all devices have at most this part of the process's total.
	indexPart = 4
	// One that has more than this part is emptied when the process has nothing to spare.
	emptiedIndexPart = 32
	// A table that has had more entries than this is replaced once it is empty.
	mostKeptPlaces = 4096
)

// watchedIndexes sums those of all devices, as of their last looks.
var watchedIndexes struct{ count, bytes atomic.Int64 }

type indexBudget struct {
	bytes    int64
	lookedAt int64           // its bytes at the last look
	summed   int64           // what it has in watchedIndexes
	member   *process.Member // nil while it is small
	timer    timers.Timer

	isShrinking bool // a turn for that is on its way
}

// noteIndex follows each entry that comes or goes.
func (cs *Caches) noteIndex(change int64, keySize int) {
	x := &cs.index
	x.bytes += change * int64(entries.Overhead+keySize)
	x.lookedAt = min(x.lookedAt, x.bytes)
	switch {
	case x.bytes == 0 && x.member != nil:
		x.timer.Stop()
		x.member.Leave(0)
		watchedIndexes.count.Add(-1)
		watchedIndexes.bytes.Add(-x.summed)
		x.member, x.summed = nil, 0
	case x.bytes-x.lookedAt >= leastWatchedIndex && !process.InBubble(time.Now()):
		x.lookedAt = x.bytes
		cs.state.Timers.Set(&x.timer, 0, cs.lookAtIndex)
	}
}

// lookAtIndex drops the entries for which the process has no room.
func (cs *Caches) lookAtIndex() {
	x := &cs.index
	if x.bytes == 0 {
		return
	}
	if x.member == nil {
		x.member = process.Join(func() {})
		watchedIndexes.count.Add(1)
	}
	cs.state.Timers.Set(&x.timer, lookAtIndexEvery, cs.lookAtIndex)
	others := watchedIndexes.bytes.Add(x.bytes-x.summed) - x.bytes
	x.summed = x.bytes
	switch terms := x.member.Settle(new(account.Use)); {
	case terms.Total == 0 || x.isShrinking: // the process has no budget, or the last look is not done
	case terms.Spare < -terms.Step && x.bytes > terms.Total/emptiedIndexPart:
		cs.shrinkIndex(0)
	default:
		forAll := terms.Total / indexPart
		cs.shrinkIndex(max(forAll-others, forAll/watchedIndexes.count.Load()))
	}
}

func (cs *Caches) shrinkIndex(most int64) {
	ev := eviction{Caches: cs}
	cs.index.isShrinking = false
	for len(cs.all) > 0 && cs.index.bytes > most {
		if ev.evictions >= mostEvictionsInATurn {
			cs.index.isShrinking = true
			cs.post(func() { cs.shrinkIndex(most) })
			return
		}
		c := slices.MaxFunc(cs.all, func(a, b *Cache) int { return cmp.Compare(a.stats.Entries, b.stats.Entries) })
		if t, id := c.oldestBelow(); id != 0 {
			ev.evictions++
			c.loseCopy(t, id)
		} else if id := c.victim(); id != 0 {
			ev.evict(c, id)
		} else {
			return
		}
	}
}

func (c *Cache) hasIdleTable() bool { return c.table.Len() == 0 && c.table.Bound() > mostKeptPlaces }

// renewTable leaves all that has grown with the number of entries to the collector. There must be none.
func (c *Cache) renewTable() {
	c.table = entries.NewTable()
	c.shown.Store(c.table)
	c.policy, c.byAge, c.leavers = entries.Policy{Table: c.table}, entries.Line{}, entries.Line{}
	for _, t := range c.below {
		t.copies, t.order = map[entries.ID]handle.Ref{}, entries.Line{}
	}
	if cs := c.caches; len(cs.bySite) == 0 {
		cs.bySite = map[uintptr]ledger.BlockID{}
	}
}
