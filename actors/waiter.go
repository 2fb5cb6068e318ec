package actors

import (
	"context"
	"slices"
	"time"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/callstack"
)

// Waiter is a request that waits for room.
type Waiter struct {
	_    struct{}
	Size int64 // of all its buffers together
	// Stack is as in a Leak. Budget is the name of what was asked: the device, a share, a claim, a pool or a queue.
	Tag, Stack, Budget string
	Priority           int
	Since              time.Time
	// Reason is a sentence for people: which limit or rule keeps it waiting, in which budget, and how much is missing.
	Reason string
}

// Waiting lists the requests that wait for room now, those of the device's pools included, oldest first. A pool that waits
// to grow is among them, with its name in the tag. It fails only if ctx ends.
func (d *Device) Waiting(ctx context.Context) ([]Waiter, error) {
	found, err := ask(d, func(b backend.Backend) ([]backend.Waiter, error) { return b.Waiting(ctx) })
	waiters := slices.Grow([]Waiter(nil), len(found))
	var texts callstack.Texts
	for _, w := range found {
		waiters = append(waiters, Waiter{
			Size: w.Size, Tag: w.Tag, Stack: texts.Of(w.Stack) + w.RemoteStack, Budget: w.Budget, Priority: w.Priority, Since: w.Since, Reason: w.Reason,
		})
	}
	return waiters, err
}
