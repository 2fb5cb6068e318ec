package pool

import (
	"context"
	"time"

	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/fault"
)

// This file refuses a RequestAll for more buffers than the device could ever lend at once.
//
// Config cannot tell: a share's Min or a SetLimit may lower what the device lends at any time. Nor does growth find out, since it
// asks only for the buffers that are missing. So while such a request waits, the pool asks the device for its ceiling.

const askCeilingEvery = 500 * time.Millisecond

type ceilingCheck struct {
	asking  bool
	askedAt time.Time
	largest int64 // of the requests that waited then
}

// checkCeiling gives the time by which it must be called again, or the zero time.
func (f *freeList) checkCeiling(demand admission.Demand, now time.Time) time.Time {
	c, size := &f.ceiling, int64(f.cfg.Size)
	if demand.Largest <= size*int64(max(f.items.Len(), 1)) {
		c.largest = 0
		return time.Time{}
	}
	if next := c.askedAt.Add(askCeilingEvery); demand.Largest <= c.largest && now.Before(next) {
		return next
	}
	if c.asking {
		return time.Time{} // the answer is a turn
	}
	c.asking, c.askedAt, c.largest = true, now, demand.Largest
	var ceiling int64
	fault.Go(f.place(), func() (err error) {
		ceiling, err = f.device.Ceiling(context.Background())
		return err
	}, func(err error) {
		f.growth.post(func() {
			c.asking = false
			if err == nil { // otherwise the device has failed, and fails the waiters itself
				f.refuseAbove(ceiling, demand.LastTicket)
			}
		})
	})
	return time.Time{}
}

func (f *freeList) refuseAbove(ceiling int64, lastTicket uint64) {
	f.inside.Waiters.RefuseAbove(max(ceiling, int64(f.items.Len()*f.cfg.Size)), lastTicket, time.Now(), func(size int) error {
		return tooMany(f.place(), f.title, "the request is for", size/f.cfg.Size, f.cfg.Size, ceiling)
	})
}
