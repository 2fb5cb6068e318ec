package backend

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
)

// Child is a pool or a queue as its device sees it.
type Child interface {
	Held(ctx context.Context, most int) ([]Holding, error)
	Waiting(context.Context) ([]Waiter, error)
	Report(ctx context.Context, detailed bool) (Report, error)
	FreeOwnedBy(*actor.PID) error
	Close(context.Context) error
	// BeginClose and Fail do not wait.
	BeginClose()
	Fail(error)
}

// Children is a set of pools and queues that keeps the order of their arrival. The zero Children is empty.
type Children struct {
	arrivals map[Child]uint64
	count    uint64
}

// Add adds a child.
func (c *Children) Add(child Child) {
	if c.arrivals == nil {
		c.arrivals = map[Child]uint64{}
	}
	c.count++
	c.arrivals[child] = c.count
}

// Remove removes a child.
func (c *Children) Remove(child Child) { delete(c.arrivals, child) }

// Has reports whether a child is in the set.
func (c *Children) Has(child Child) bool { return c.arrivals[child] != 0 }

// Len counts the children.
func (c *Children) Len() int { return len(c.arrivals) }

// List gives the children, oldest first.
func (c *Children) List() []Child {
	if len(c.arrivals) == 0 {
		return nil
	}
	return slices.SortedFunc(maps.Keys(c.arrivals), func(a, b Child) int { return cmp.Compare(c.arrivals[a], c.arrivals[b]) })
}

// AppendHeld adds what children have out, until the listing has most entries. Their keys are dropped, as the device does not know them.
func AppendHeld(ctx context.Context, out []Holding, children []Child, most int) (_ []Holding, err error) {
	for _, child := range children {
		lent, childErr := child.Held(ctx, most-len(out))
		for i := range lent {
			lent[i].Key = 0
		}
		out, err = append(out, lent...), errors.Join(err, childErr)
	}
	return out, err
}

// AppendWaiting adds the requests that wait at children, and sorts them all by age.
func AppendWaiting(ctx context.Context, waiters []Waiter, children []Child) (_ []Waiter, err error) {
	growths := GrowthsOf(waiters)
	for _, child := range children {
		theirs, childErr := child.Waiting(ctx)
		growths.Explain(theirs)
		waiters, err = append(waiters, theirs...), errors.Join(err, childErr)
	}
	SortWaiters(waiters)
	return waiters, err
}

// Reports gives the report of each child.
func Reports(ctx context.Context, children []Child, detailed bool) (all []Report, err error) {
	for _, child := range children {
		one, childErr := child.Report(ctx, detailed)
		all, err = append(all, one), errors.Join(err, childErr)
	}
	return all, err
}

// FreeOwnedBy frees what an owner has in each child.
func FreeOwnedBy(owner *actor.PID, children []Child) (err error) {
	for _, child := range children {
		err = cmp.Or(err, child.FreeOwnedBy(owner))
	}
	return err
}
