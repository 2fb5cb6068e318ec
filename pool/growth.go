package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/request"
)

// This file asks the device for more buffers while a pool's requests wait.
//
// The problem: a waiter can be served by a new buffer or by a returned one, whichever comes first, and a turn may not wait
// for the device.
//
// The rule: requests to the device belong to the pool, and not to any waiter. Each runs on its own goroutine. After each
// turn, match compares those requests with the pool's deficit, cancels the ones that no longer fit, and starts the ones
// that are missing.
//
// For example, two callers wait, so the pool asks for two buffers. A holder frees a buffer, which serves the first caller.
// The deficit is now one, and match cancels one request. If the device had already granted it, that buffer goes back.

// However many wait, this many goroutines ask for them.
const mostAsking = 4

// growth is the requests that a pool has open at its device.
type growth struct {
	device backend.Backend
	each   request.Request
	post   func(func()) // queues a turn
	add    func([]item)

	requests  []*growthRequest
	asked     int // buffers, by all the requests
	completed uint64
	// The errors of requests to the device that failed in this turn. Each is passed to one TryRequest, or to one waiter.
	tryErr, waiterErr error
}

type growthRequest struct {
	state    growthState
	count    int
	priority int
	passive  bool
	spare    bool
	cancel   context.CancelFunc
}

type growthState uint8

const (
	trying    growthState = iota // by TryAlloc
	asking                       // by Alloc, and not yet answered or parked
	parked                       // waits for room; every other state ends promptly
	cancelled                    // it no longer fits the need
)

func (g *growth) isIdle() bool { return len(g.requests) == 0 && g.tryErr == nil && g.waiterErr == nil }

func (g *growth) allParked() bool {
	return !slices.ContainsFunc(g.requests, func(r *growthRequest) bool { return r.state != parked })
}

func (g *growth) anyParked() bool {
	return slices.ContainsFunc(g.requests, func(r *growthRequest) bool { return r.state == parked })
}

func (g *growth) takeFailure(forTry bool) (err error) {
	if forTry {
		err, g.tryErr = g.tryErr, nil
	} else {
		err, g.waiterErr = g.waiterErr, nil
	}
	return err
}

// A deficit is the buffers that a pool lacks for its waiting requests, and the terms on which to ask the device for them.
type deficit struct {
	buffers  int // for all the waiters
	together int // the fewest buffers that would serve any waiter
	tries    int
	most     int // how many more buffers Max allows
	priority int
	passive  bool
	spare    bool // every waiter has the option IfSpare
}

func (r *growthRequest) fits(need deficit) bool {
	if r.count != need.together || r.spare != need.spare || r.priority < need.priority {
		return false
	}
	return r.passive == need.passive || need.passive && r.state != parked
}

// match starts and cancels requests to fit a deficit.
func (g *growth) match(need deficit) {
	g.tryErr, g.waiterErr = nil, nil
	wanted, tries := min(need.buffers/need.together, mostAsking), need.tries
	for _, r := range g.requests {
		switch {
		case r.state == trying:
			tries--
		case r.state == cancelled:
		case wanted <= 0 || !r.fits(need):
			r.state = cancelled
			r.cancel()
		default:
			wanted--
		}
	}
	for ; wanted > 0 && g.asked+need.together <= need.most; wanted-- {
		g.start(&growthRequest{state: asking, count: need.together, passive: need.passive, spare: need.spare, priority: need.priority})
	}
	for ; tries > 0 && g.asked < need.most; tries-- {
		g.start(&growthRequest{state: trying, count: 1, spare: need.spare})
	}
}

func (g *growth) start(r *growthRequest) {
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(context.Background())
	g.requests = append(g.requests, r)
	g.asked += r.count
	ask := g.each
	ask.Wait, ask.Passive, ask.Spare, ask.Priority = r.state == asking, r.passive, r.spare, r.priority
	var items []item
	fault.Go(g.device.Config().Place, func() (err error) {
		items, err = take(ctx, g.device, ask, r.count, func() {
			g.post(func() {
				if r.state == asking {
					r.state = parked
				}
			})
		})
		return err
	}, func(err error) {
		r.cancel()
		g.post(func() { g.end(r, items, err) })
	})
}

func (g *growth) end(r *growthRequest, items []item, err error) {
	g.requests = slices.DeleteFunc(g.requests, func(other *growthRequest) bool { return other == r })
	g.asked -= r.count
	g.completed++
	switch {
	case err == nil:
		g.add(items)
	case r.state == trying && errors.Is(err, core.ErrTooLarge): // its claim is full, and a buffer may yet come back
		g.tryErr = fmt.Errorf("%w: %w", core.ErrOutOfMemory, err)
	case r.state == trying:
		g.tryErr = err
	case r.state != cancelled:
		g.waiterErr = err
	}
}
