package caching

import (
	"cmp"
	"context"
	"math"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// This file is the caller's side of Claim: it checks the items, waits for the grant, and then waits for the items' bytes.

// Item is cache.Item.
type Item struct {
	Key  string
	Size int
	Fill func(context.Context, handle.Ref) error
}

// Claim gets the items for a claim that is open and has not begun. After an error the caller closes that claim.
func (c *Cache) Claim(ctx context.Context, claim *shell.Scope, items []Item) ([]handle.Ref, error) {
	j := &claiming{cache: c, values: ctx}
	places, err := j.setItems(items)
	if err == nil {
		err = c.awaitLoads(ctx, j.items)
	}
	if err != nil {
		return nil, err
	}
	stack := c.callerStack()
	_, err = claim.AwaitKeyLightly(ctx, func(b *shell.Budget, w *lending.Waiter) {
		j.claim, w.Request = b, request.Request{Stack: stack, Wait: true}
		j.begin(w)
	})
	if err != nil {
		return nil, err
	}
	return j.finish(ctx, places)
}

// setItems keeps one item for each key. It returns, for each of the given items, the index of the one that was kept.
func (j *claiming) setItems(items []Item) (places []int, err error) {
	if len(items) > request.MostAtOnce {
		return nil, j.cache.refuse(core.ErrTooLarge, "%d items, and the most is %d", len(items), request.MostAtOnce)
	}
	known := make(map[string]int, len(items))
	for _, item := range items {
		place, isKnown := known[item.Key]
		if !isKnown {
			place, known[item.Key], j.items = len(j.items), len(j.items), append(j.items, item)
		}
		if item.Size != j.items[place].Size {
			return nil, j.cache.refuse(core.ErrInvalid, "the item %.80q is given with two sizes", item.Key)
		}
		places = append(places, place)
	}
	return places, j.cache.checkItems(j.items)
}

func (c *Cache) checkItems(items []Item) error {
	var size, cost int64
	for _, item := range items {
		if item.Size < 0 || item.Fill == nil {
			return c.refuse(core.ErrInvalid, "the item %.80q has a negative Size, or no Fill", item.Key)
		}
		if err := c.checkKey(item.Key); err != nil {
			return err
		}
		itemSize := min(item.Size, math.MaxInt/2)
		if size, cost = size+int64(itemSize), cost+costOf(item.Key, itemSize); !c.couldKeep(size, cost) {
			return c.refuse(core.ErrTooLarge, "items of at least %d bytes, their keys and index included, and the most is %d", cost, c.bound())
		}
	}
	return nil
}

// awaitLoads waits for the Loads that are under way for any of the items, so that no value is made twice.
func (c *Cache) awaitLoads(ctx context.Context, items []Item) error {
	var loads []*flight
	c.inTurn(func() {
		for _, item := range items {
			if f := c.flights[item.Key]; f != nil && f.isLoad() {
				loads = append(loads, f)
			}
		}
	})
	for _, f := range loads {
		select {
		case <-f.done:
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return request.Ended(ctx, c.Config().Place)
	}
	return nil
}

// finish waits until the items have their bytes, and gives a handle for each place.
func (j *claiming) finish(ctx context.Context, places []int) (refs []handle.Ref, err error) {
	c := j.cache
	for i := 0; i < len(j.flights) && err == nil; i++ {
		select {
		case <-j.flights[i].done:
			err = j.flights[i].err
		case <-ctx.Done():
			err = request.Ended(ctx, c.Config().Place)
		}
	}
	given := make([]bool, len(j.items))
	for _, place := range places {
		ref := c.Granted(j.keys[place], j.items[place].Size)
		if given[place] {
			var retainErr error
			ref, retainErr = ref.Retain()
			err = cmp.Or(err, retainErr)
		}
		refs, given[place] = append(refs, ref), true
	}
	if err == nil {
		return refs, nil
	}
	c.inTurn(func() {
		for _, f := range j.flights {
			f.jobs--
			f.endIfUnwanted()
		}
	})
	_ = handle.FreeAll(refs) // fails if the claim's owner has ended, which has freed them
	return nil, err
}
