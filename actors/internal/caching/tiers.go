package caching

import (
	"slices"
	"sync/atomic"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/shell"
)

// This file is what a cache's turns know of its lower tiers. copying.go moves the bytes.
//
// A copy is an IfSpare buffer of the tier's device, and goes when that device has pressure.

// Each copy has a staging buffer on the Go heap, so a cache has only so many copies going down, and so many coming up from each tier.
const mostCopiers, mostReaders = 4, 16

type tier struct {
	device  backend.Backend
	readers chan struct{} // has a token for each copy from the tier
	stuck   atomic.Int32  // the calls that were abandoned, and have not returned
	stuckAt atomic.Int64  // when the last was abandoned, on the cache's clock

	copies map[entries.ID]handle.Ref
	order  entries.Line // the order in which copies go; a copy that is being passed down is not in it
	stop   func()       // ends the cache's subscriptions to the device; nil once the tier has closed
}

type tiers struct {
	below        []*tier
	leavers      entries.Line // the entries that are leaving, oldest first
	leavingBytes int64
	copiers      int
	watches      map[entries.ID][]*watch
}

// A watch tells a goroutine whether the entry that it works for is still the same.
type watch struct {
	id       entries.ID // 0 once the entry has changed
	isLeaver bool       // the watch also ends when the entry no longer leaves
}

func (c *Cache) openTiers() {
	c.watches = map[entries.ID][]*watch{}
	for _, device := range c.config.Below {
		c.below = append(c.below, &tier{device: device, readers: make(chan struct{}, mostReaders), copies: map[entries.ID]handle.Ref{}, stop: func() {}})
	}
}

// subscribe asks to hear of each tier's pressure and Close. It runs on the goroutine of Spawn, since a turn may not call another actor.
func (c *Cache) subscribe() {
	for i, t := range c.below {
		stopPressure := t.device.OnPressure(func(need int64) { c.relieve(i, need) })
		untie := func() {}
		if local, ok := t.device.(interface{ Local() *shell.Scope }); ok {
			untie = tie(local.Local(), func() { c.caches.post(func() { c.closeTier(t) }) })
		}
		stop := func() {
			stopPressure()
			untie()
		}
		c.inTurn(func() {
			wasClosed := t.stop == nil
			t.stop = stop
			if wasClosed {
				c.closeTier(t)
			}
		})
	}
}

// tie arranges for closing to be called, in a turn of the scope's actor, when the scope begins to close. Neither tie nor untie waits.
func tie(scope *shell.Scope, closing func()) (untie func()) {
	w := &lending.Waiter{Reply: lending.OnAnswer(closing)}
	scope.Post(func(b *shell.Budget) {
		if b.Refusal != nil {
			closing()
		} else {
			b.Tie(w)
		}
	})
	return func() {
		scope.Post(func(b *shell.Budget) { b.State.Waiters.Dismiss(w) })
	}
}

func (c *Cache) stopTier(t *tier) {
	if stop := t.stop; stop != nil {
		t.stop = nil
		c.start(func() error {
			stop()
			return nil
		}, nil)
	}
}

// closeTier gives up the copies on a device that is closing.
func (c *Cache) closeTier(t *tier) {
	c.stopTier(t)
	left := mostEvictionsInATurn
	for id := range t.copies {
		if left--; left < 0 {
			c.caches.post(func() { c.closeTier(t) })
			return
		}
		c.loseCopy(t, id)
	}
}

func (t *tier) isUsable() bool { return t.stop != nil && t.stuck.Load() < mostCopiers }

func (c *Cache) hasCopy(id entries.ID) bool {
	return slices.ContainsFunc(c.below, func(t *tier) bool { return t.copies[id].Key() != 0 })
}

func (c *Cache) addCopy(t *tier, id entries.ID, ref handle.Ref) {
	t.copies[id] = ref
	t.order.Join(id)
	c.stats.BytesBelow += int64(ref.Size())
}

func (c *Cache) dropCopy(t *tier, id entries.ID) {
	if ref, has := t.copies[id]; has {
		delete(t.copies, id)
		t.order.Leave(id)
		c.stats.BytesBelow -= int64(ref.Size())
		ref.Discard()
	}
}

// loseCopy drops a copy, and the entry too if that was the last place that had its value.
func (c *Cache) loseCopy(t *tier, id entries.ID) {
	c.dropCopy(t, id)
	if c.table.At(id).State&resident == 0 && !c.hasCopy(id) {
		c.unlink(id)
	}
}

// dropCopies ends an entry's copies, and those under way.
func (c *Cache) dropCopies(id entries.ID) {
	for _, t := range c.below {
		c.dropCopy(t, id)
	}
	c.endWatches(id, func(*watch) bool { return true })
}

// notePromoted has an entry's copies go first, since they are not its only ones. noteOnlyBelow undoes that.
func (c *Cache) notePromoted(id entries.ID) { c.reorderCopies(id, (*entries.Line).JoinFirst) }

func (c *Cache) noteOnlyBelow(id entries.ID) { c.reorderCopies(id, (*entries.Line).Join) }

func (c *Cache) reorderCopies(id entries.ID, join func(*entries.Line, entries.ID)) {
	for _, t := range c.below {
		if t.order.Leave(id) {
			join(&t.order, id)
		}
	}
}

// oldestBelow gives the last tier that has any copy, and the entry whose copy would be the next to leave it, or 0.
func (c *Cache) oldestBelow() (*tier, entries.ID) {
	for _, t := range slices.Backward(c.below) {
		if id := t.order.First(); id != 0 {
			return t, id
		}
	}
	return nil, 0
}

func (c *Cache) watchCopies(id entries.ID) *watch {
	w := &watch{id: id}
	c.watches[id] = append(c.watches[id], w)
	return w
}

// unwatch reports whether the entry is still the same.
func (c *Cache) unwatch(w *watch) bool {
	id := w.id
	c.endWatches(id, func(other *watch) bool { return other == w })
	return id != 0
}

func (c *Cache) endWatches(id entries.ID, ends func(*watch) bool) {
	if len(c.watches) == 0 {
		return
	}
	c.watches[id] = slices.DeleteFunc(c.watches[id], func(w *watch) bool {
		isEnded := ends(w)
		if isEnded {
			w.id = 0
		}
		return isEnded
	})
	if len(c.watches[id]) == 0 {
		delete(c.watches, id)
	}
}

// A cache with a Max may have that much more on its way down, or leastBacklog.
const leastBacklog = 4 << 20

// sendDown keeps an evicted entry until it has been copied to a lower tier. It reports false, and does nothing, if no copy is needed or possible.
func (c *Cache) sendDown(id entries.ID) bool {
	e := c.table.At(id)
	if e.Block == 0 || c.hasCopy(id) || !slices.ContainsFunc(c.below, (*tier).isUsable) {
		return false
	}
	if c.config.Max > 0 && c.leavingBytes >= max(c.config.Max, leastBacklog) { // or a slow tier would let the cache grow without bound
		return false
	}
	c.beginLeaving(id)
	return true
}

func (c *Cache) beginLeaving(id entries.ID) {
	e := c.table.At(id)
	e.State |= leaving
	c.leavers.Join(id)
	c.countLeaving(e, +1)
	if c.copiers < mostCopiers {
		c.copiers++
		c.start(c.copyDown, nil)
	}
}

func (c *Cache) countLeaving(e *entries.Entry, sign int64) {
	c.leavingBytes += sign * int64(e.Size)
	c.caches.leaving += sign * int64(e.Size)
	c.stats.Bytes -= sign * e.Cost()
}

// stay undoes sendDown, if the entry is leaving.
func (c *Cache) stay(id entries.ID) {
	if e := c.table.At(id); c.leavers.Leave(id) {
		e.State &^= leaving
		c.countLeaving(e, -1)
		c.endWatches(id, func(w *watch) bool { return w.isLeaver })
		c.caches.books.NoteChange()
	}
}

// nextLeaver returns a watch on an entry that is leaving and that nobody copies yet. If there is none, the calling copier must end.
func (c *Cache) nextLeaver() *watch {
	for id := c.leavers.First(); id != 0; id = c.leavers.After(id) {
		if c.table.At(id).State&reading == 0 && !slices.ContainsFunc(c.watches[id], func(w *watch) bool { return w.isLeaver }) {
			w := c.watchCopies(id)
			w.isLeaver = true
			return w
		}
	}
	c.copiers--
	return nil
}
