package caching

import (
	"cmp"

	"github.com/allot/allot/internal/entries"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// This file writes the bytes of a Claim's missing items, into blocks that the grant has already given them.

// A fill is a flight for an item that has its block.
type fill struct {
	*flight
	item   Item
	id     entries.ID
	into   handle.Ref
	copies *watch // nil unless a lower tier has the value
}

func (j *claiming) beginFill(item Item, block ledger.Key) fill {
	c := j.cache
	superseded := c.flights[item.Key]
	if superseded != nil {
		superseded.detach()
		defer superseded.askAgain()
	}
	f := fill{flight: c.newFlight(j.values, item.Key), item: item, id: c.table.Find(item.Key)}
	if f.id != 0 {
		c.stats.Hits++
		f.copies = c.watchCopies(f.id)
	} else {
		c.stats.Misses++
		f.id = c.add(item.Key, item.Size)
	}
	c.table.At(f.id).State |= filling
	c.shelve(f.id, block)
	f.into = c.Granted(c.issue(f.id, new(request.Request), nil), item.Size)
	return f
}

// runFill copies the value from a lower tier, or else calls the item's Fill. It runs outside the turns.
func (c *Cache) runFill(f fill) {
	var fillErr error // kept from Shield, which would wrap the user's error
	err := cmp.Or(f.ctx.Err(), handle.Clear(f.into))
	if err == nil && (f.copies == nil || !c.copyUp(f.ctx, f.copies, f.into)) {
		err = fault.Shield(c.Config().Place, func() error {
			fillErr = f.item.Fill(f.ctx, f.into)
			return nil
		})
	}
	c.inTurn(func() { c.endFill(f, cmp.Or(err, fillErr)) })
}

func (c *Cache) endFill(f fill, err error) {
	if f.copies != nil && c.unwatch(f.copies) {
		c.notePromoted(f.id)
	}
	if err != nil || c.table.At(f.id).State&unlinked != 0 { // the TTL may have ended during a copy from a lower tier
		f.detach()
	}
	if err != nil || !f.isAttached() {
		f.askAgain() // a Get has not asked for this Fill, and must not get bytes that were replaced
	}
	c.complete(f.id)
	f.end(f.id, err)
	if f.into.Key() != 0 && c.caches.books.Ledger.Find(f.into.Key()) != 0 {
		c.caches.books.Drop(f.into.Key())
	} else {
		c.removeIfUnused(f.id)
	}
}
