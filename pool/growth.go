package pool

import (
	"context"
	"slices"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
)

// However many wait, this many goroutines ask for them.
const mostAsking = 4

// growth is a pool's requests to its device. Each runs on a goroutine of its own, because a turn may not wait. None belongs
// to a waiter: its buffer goes to the next in line, or back to the device if a returned one came first.
type growth struct {
	device backend.Backend
	each   request.Request
	post   func(func()) // queues a turn
	add    func(item)

	requests  []*growthRequest
	completed uint64
	// A request that failed in this turn fails one try, or one waiter.
	tryErr, waiterErr error
}

type growthRequest struct {
	state  growthState
	cancel context.CancelFunc
}

type growthState uint8

const (
	trying    growthState = iota // by TryAlloc
	asking                       // by Alloc, and not yet answered or parked
	parked                       // waits for room; every other state ends promptly
	cancelled                    // no waiter is left for it
	growthStates
)

func (g *growth) isIdle() bool { return len(g.requests) == 0 && g.tryErr == nil && g.waiterErr == nil }

func (g *growth) allParked() bool {
	return !slices.ContainsFunc(g.requests, func(r *growthRequest) bool { return r.state != parked })
}

func (g *growth) takeFailure(forTry bool) (err error) {
	if forTry {
		err, g.tryErr = g.tryErr, nil
	} else {
		err, g.waiterErr = g.waiterErr, nil
	}
	return err
}

// match starts and cancels requests to fit the demand. It starts no more than most.
func (g *growth) match(demand lending.Demand, most int) {
	g.tryErr, g.waiterErr = nil, nil
	wanted := min(demand.Waiters, mostAsking)
	var count [growthStates]int
	for _, r := range g.requests {
		if (r.state == asking || r.state == parked) && count[asking]+count[parked] == wanted {
			r.state = cancelled
			r.cancel()
		}
		count[r.state]++
	}
	forWaiters := min(most, wanted-count[asking]-count[parked])
	for range forWaiters {
		g.start(asking)
	}
	for range min(most-forWaiters, demand.Tries-count[trying]) {
		g.start(trying)
	}
}

func (g *growth) start(state growthState) {
	ctx, cancel := context.WithCancel(context.Background())
	r, ask := &growthRequest{state, cancel}, g.each
	g.requests = append(g.requests, r)
	ask.Wait = state == asking
	var it item
	fault.Go(g.device.Config().Place, func() (err error) {
		if ask.Wait {
			it, err = itemOf(g.await(r, g.device.RequestFuture(ctx, ask)))
		} else {
			it, err = itemOf(g.device.Request(ctx, &ask))
		}
		return err
	}, func(err error) {
		cancel()
		g.post(func() { g.end(r, it, err) })
	})
}

func (g *growth) await(r *growthRequest, f *handle.Future) (handle.Ref, error) {
	select {
	case <-f.Done():
	default:
		g.post(func() {
			if r.state == asking {
				r.state = parked
			}
		})
	}
	return f.Result()
}

func (g *growth) end(r *growthRequest, it item, err error) {
	g.requests = slices.DeleteFunc(g.requests, func(other *growthRequest) bool { return other == r })
	g.completed++
	switch {
	case err == nil:
		g.add(it)
	case r.state == trying:
		g.tryErr = err
	case r.state != cancelled:
		g.waiterErr = err
	}
}
