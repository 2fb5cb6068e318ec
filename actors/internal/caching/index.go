package caching

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/internal/account"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/process"
	"github.com/allot/allot/internal/timers"
)

// This file keeps the index of a device's caches within what the process's account allows; see internal/account/index.go. With small
// values the index is most of what a cache takes.

const (
	// The account hears of the index each time that it has grown by lookAtIndexAfter, and then at intervals.
	lookAtIndexAfter = 1 << 20
	lookAtIndexEvery = time.Second
	// A table that has had more entries than this is replaced once it is empty.
	mostKeptPlaces = 4096
)

type indexBudget struct {
	bytes       int64
	lookedAt    int64           // bytes at the last look
	member      *process.Member // nil until the first look, and again once the index is empty
	timer       timers.Timer
	isShrinking bool // a turn for shrinkIndex is queued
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
		x.member = nil
	case x.bytes-x.lookedAt >= lookAtIndexAfter && !process.InBubble(time.Now()):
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
		x.member = process.Join(func() { cs.post(cs.lookAtIndex) })
	}
	cs.state.Timers.Set(&x.timer, lookAtIndexEvery, cs.lookAtIndex)
	terms := x.member.Settle(&account.Use{Index: x.bytes})
	if !x.isShrinking {
		cs.shrinkIndex(terms.Index)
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

// renewTable replaces all that has grown with the number of entries, so that the collector can have it. The cache must be empty.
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
