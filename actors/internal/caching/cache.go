package caching

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/lease"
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

// Cache is one cache. Its exported methods are for any goroutine, and the others for turns.
type Cache struct {
	// These never change.
	shell.Scope
	config Config
	parent *shell.Scope
	began  time.Time
	hits   lease.Hits
	// shown points to table, for hits without a turn.
	shown atomic.Pointer[entries.Table]
	// falseHits counts the leases that were taken for an entry that then was not ready.
	falseHits atomic.Int64

	table   *entries.Table
	caches  *Caches
	budget  *shell.Budget
	tie     lending.Waiter // is answered when the budget begins to close
	policy  entries.Policy
	stats   backend.CacheStats // currentStats adds the rest
	idle    int64              // the bytes of the idle entries
	largest int64              // the size of the largest entry so far

	byAge   entries.Line // only with a TTL
	expiry  timers.Timer
	waiting map[string]*line.Line[*lending.Waiter] // by key: the requests that wait for room to hold it
	flights map[string]*flight
	tiers

	running                int        // the goroutines that Close waits for
	closedUpTo             entries.ID // the next entry that Close will drop; 0 while the cache is open
	isUnsettled, isLeasing bool       // the cache is in Caches.unsettled, and in Caches.leasing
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
	c.budget.Own++ // keeps the budget open until the cache has dropped everything
	c.budget.CacheStats, c.budget.CacheMax = c.currentStats, config.Max
	c.tie.Reply = lending.OnAnswer(c.beginClose)
	c.budget.Tie(&c.tie)
	c.budget.Publish()
	cs.all, cs.bySlot[c.budget.Slot] = append(cs.all, c), c
	c.openTiers()
	return c, nil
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

// bound returns the most that Stats.Bytes may be.
func (c *Cache) bound() int64 { return cmp.Or(c.config.Max, c.Terms().Limit) }

func costOf(key string, size int) int64 { return int64(size) + int64(len(key)) + entries.Overhead }

// couldKeep reports whether values of some size and cost fit the cache at all. A larger value would push out all others, and then go too.
func (c *Cache) couldKeep(size, cost int64) bool {
	return size <= c.Terms().Limit && (c.config.Max == 0 || cost <= c.config.Max)
}

func (c *Cache) clock() time.Duration { return time.Since(c.began) }

func (c *Cache) currentStats() backend.CacheStats {
	stats := c.stats
	stats.Hits -= c.falseHits.Load()
	stats.Pinned = c.budget.Figures().Used
	return stats
}

// unsettle has the turn end with a call of settle.
func (c *Cache) unsettle() {
	if !c.isUnsettled {
		c.isUnsettled, c.caches.unsettled = true, append(c.caches.unsettled, c)
	}
}

// settle does a turn's worth of trimming or closing, and reports whether nothing is left to do.
func (c *Cache) settle() bool {
	if c.hasIdleTable() {
		c.renewTable()
	}
	if c.closedUpTo != 0 {
		return c.closeSome()
	}
	return c.trim()
}

// inTurn runs work in a turn. work calls no foreign code, and so cannot fail.
func (c *Cache) inTurn(work func()) {
	_ = c.DoLightly(func(*shell.Budget) error {
		work()
		return nil
	})
}

// start runs work on a goroutine, and then done, unless nil, in a turn. Close waits for both.
func (c *Cache) start(work func() error, done func(error)) {
	c.running++
	fault.Go(c.Config().Place, work, func(err error) {
		c.inTurn(func() {
			c.endRunning()
			if done != nil {
				done(err)
			}
		})
	})
}

// endRunning follows the end of a goroutine that Close waits for.
func (c *Cache) endRunning() {
	c.running--
	c.unsettle()
}

func (c *Cache) beginClose() {
	c.hits.RecallAll()
	c.expiry.Stop()
	c.closedUpTo = 1
	for _, t := range c.below {
		c.stopTier(t)
	}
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
		cs.evictions++
		if cs.evictions > mostEvictionsInATurn {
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
