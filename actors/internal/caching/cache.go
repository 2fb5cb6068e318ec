package caching

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/lease"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/timers"
	"github.com/allot/allot/messages"
)

// ErrMiss is cache.ErrMiss.
var ErrMiss error = &messages.Failed{Code: messages.Code_CODE_MISS, Text: "allot: the cache does not have that key"}

// Config is cache.Config.
type Config struct {
	Name  string
	Max   int64
	TTL   time.Duration
	Below []backend.Backend
}

// The states of an entry.
const (
	resident entries.State = 1 << iota // its value is on the cache's own device
	unlinked                           // it was deleted, and stays for its holders
	filling                            // its block has yet to get its bytes
	leaving                            // it goes once it has been copied to a lower tier
	reading                            // that copy is reading its block now, which must stay
	wanted                             // a claim that is being granted is about to hold it
)

// Cache is one cache. Its exported methods are for any goroutine, and the others for turns.
type Cache struct {
	// These never change.
	shell.Scope
	config Config
	parent *shell.Scope
	began  time.Time
	hits   lease.Hits
	// shown is table, for hits without a turn.
	shown atomic.Pointer[entries.Table]
	// falseHits counts the leases that were taken for an entry that then was not ready.
	falseHits atomic.Int64

	table   *entries.Table
	caches  *Caches
	budget  *shell.Budget
	tie     lending.Waiter
	policy  entries.Policy
	stats   backend.CacheStats // but for what is counted when it is asked for
	idle    int64              // the bytes of its idle entries
	largest int64              // of all its entries ever

	byAge   entries.Line // only with a TTL
	expiry  timers.Timer
	waiting map[string]*line.Line[*lending.Waiter] // by key: the requests that wait for room to hold it
	flights map[string]*flight
	tiers

	running                int        // its goroutines
	closedUpTo             entries.ID // 0 until it closes
	isUnsettled, isLeasing bool
}

func (cs *Caches) spawn(parent *shell.Budget, config Config) (*Cache, error) {
	if err := cs.books.Budgets.CheckNesting(&parent.Budget); err != nil {
		return nil, err
	}
	c := &Cache{
		config: config, parent: parent.Scope(), began: time.Now(), caches: cs,
		waiting: map[string]*line.Line[*lending.Waiter]{}, flights: map[string]*flight{},
	}
	var err error
	c.budget, err = parent.OpenShare(&c.Scope, config.Name, 0, backend.Terms{IsCache: true, Limit: parent.Scope().Terms().Limit})
	if err != nil {
		return nil, err
	}
	c.renewTable()
	c.hits.Table, c.hits.Recalled = c.Table(), c.recalled
	c.budget.Own++ // until it has dropped everything
	c.budget.CacheStats, c.budget.CacheMax = c.currentStats, config.Max
	c.tie.Reply = lending.OnAnswer(c.beginClose)
	c.budget.Tie(&c.tie)
	c.budget.Publish()
	cs.all, cs.bySlot[c.budget.Slot] = append(cs.all, c), c
	c.openTiers()
	return c, nil
}

// do runs work in a turn.
func (c *Cache) do(work func() error) error {
	return c.DoLightly(func(*shell.Budget) error { return work() })
}

func (c *Cache) refuse(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %v: %s: %s", kind, c.Config().Place, c.Name(), fmt.Sprintf(format, args...))
}

func (c *Cache) checkKey(key string) error {
	if len(key) > entries.MostKey {
		return c.refuse(core.ErrTooLarge, "a key of %d bytes, and the most is %d", len(key), entries.MostKey)
	}
	return nil
}

// bound gives what its entries may count as together.
func (c *Cache) bound() int64 { return cmp.Or(c.config.Max, c.Terms().Limit) }

func costOf(key string, size int) int64 { return int64(size) + int64(len(key)) + entries.Overhead }

// couldKeep reports whether values of some size and cost fit the cache at all. Any that do not would push out all others, and then go too.
func (c *Cache) couldKeep(size, cost int64) bool {
	return size <= c.Terms().Limit && (c.config.Max == 0 || cost <= c.config.Max)
}

func (c *Cache) clock() time.Duration { return time.Since(c.began) }

func (c *Cache) hasExpired(e *entries.Entry) bool { return e.Expires != 0 && c.clock() >= e.Expires }

// find gives the entry of a key, or 0.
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
	return c.caches.books.CheckEntry(ref.Key(), ref.Size())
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

// delete ends a key's entry, and what is on its way to be that.
func (c *Cache) delete(key string) {
	if f := c.flights[key]; f != nil {
		f.detach()
	}
	if id := c.table.Find(key); id != 0 {
		c.unlink(id)
	}
}

func (c *Cache) add(key string, size int) entries.ID {
	id, e := c.table.Add(key)
	e.Size, e.Expires = size, 0
	c.stats.Entries++
	c.caches.noteIndex(+1, len(key))
	if int64(size) > c.largest {
		c.largest = int64(size)
		c.hits.RecallAll() // they may hold more than was allowed for
	}
	return id
}

// shelve gives an entry the block of a handle, which ends. The key is 0 for an empty value.
func (c *Cache) shelve(id entries.ID, key ledger.Key) {
	cs, e := c.caches, c.table.At(id)
	e.State |= resident
	c.stats.Bytes += e.Cost()
	c.unsettle()
	if key == 0 {
		return
	}
	origin := cs.books.Budgets.Of(cs.books.Ledger.Block(cs.books.Ledger.Find(key)))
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

// complete follows the last byte of an entry's value.
func (c *Cache) complete(id entries.ID) {
	e := c.table.At(id)
	e.State &^= filling
	if e.Block != 0 {
		c.blockOf(e).Frozen = true
	}
	if e.State&unlinked != 0 {
		return
	}
	if ttl := c.config.TTL; ttl > 0 && e.Expires == 0 {
		e.Expires = c.clock() + min(ttl, math.MaxInt64/2)
		if c.byAge.Join(id); c.byAge.Len() == 1 {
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

// dropBlock is for an entry that is idle, and not ready.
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
		if cs.idleIn[share] += change; cs.idleIn[share] == 0 {
			delete(cs.idleIn, share)
		}
	}
}

func (c *Cache) currentStats() backend.CacheStats {
	stats := c.stats
	stats.Hits -= c.falseHits.Load()
	stats.Pinned = c.budget.Figures().Used
	return stats
}

func (c *Cache) unsettle() {
	if !c.isUnsettled {
		c.isUnsettled, c.caches.unsettled = true, append(c.caches.unsettled, c)
	}
}

// settle reports whether nothing is left to do.
func (c *Cache) settle() bool {
	if c.hasIdleTable() {
		c.renewTable()
	}
	if c.closedUpTo != 0 {
		return c.closeSome()
	}
	return c.trim()
}

// start runs work on a goroutine, and then done in a turn. Close waits for that.
func (c *Cache) start(work func() error, done func(error)) {
	c.running++
	fault.Go(c.Config().Place, work, func(err error) { c.ended(func() { done(err) }) })
}

// ended is called by a goroutine that counts as running.
func (c *Cache) ended(last func()) {
	_ = c.do(func() error { // it calls no foreign code
		c.running--
		last()
		c.unsettle()
		return nil
	})
}

func (c *Cache) beginClose() {
	c.hits.RecallAll()
	c.expiry.Stop()
	c.closedUpTo = 1
	c.closeTiers()
	for _, f := range c.flights {
		f.detach()
		f.askAgain()
	}
	c.unsettle()
}

// closeSome drops a turn's worth of the entries, and ends the cache once all have gone.
func (c *Cache) closeSome() bool {
	cs := c.caches
	for ; c.closedUpTo < c.table.Bound(); c.closedUpTo++ {
		if cs.evictions++; cs.evictions > mostEvictionsInATurn {
			return false
		}
		if id := c.closedUpTo; c.table.IsLinked(id) {
			c.unlink(id)
		}
	}
	if c.hasIdleTable() {
		c.renewTable()
	}
	if c.table.Len()+c.running == 0 && cs.bySlot[c.budget.Slot] == c {
		delete(cs.bySlot, c.budget.Slot)
		cs.all = slices.DeleteFunc(cs.all, func(other *Cache) bool { return other == c })
		c.budget.Own--
		cs.books.Budgets.NoteEmptied(&c.budget.Budget)
	}
	return true
}
