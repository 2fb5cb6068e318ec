package pool

import (
	"context"
	"slices"

	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lender"
)

// A growth is one request to the device, made on a goroutine of its own because a turn may not wait. It belongs to no
// waiter: its buffer goes to the oldest, or back to the device if a returned one came first.
type growth struct {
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

// However many wait, this many goroutines ask for them.
const mostAsking = 4

func (s *shelf) growthRequest(wait bool) *lender.Request {
	return &lender.Request{Size: s.cfg.Size, Alignment: s.cfg.Alignment, Note: ledger.Note{Tag: s.title}, Wait: wait, ForPool: true}
}

// balanceGrowth matches the growths to the requests that are held.
func (s *shelf) balanceGrowth() {
	wanted := min(s.desk.Waiters(), mostAsking)
	var count [growthStates]int
	for _, g := range s.growths {
		if (g.state == asking || g.state == parked) && count[asking]+count[parked] == wanted {
			g.state = cancelled
			g.cancel()
		}
		count[g.state]++
	}
	for ; s.count+len(s.growths) < s.cfg.Max && count[asking]+count[parked] < wanted; count[asking]++ {
		s.grow(asking)
	}
	for ; s.count+len(s.growths) < s.cfg.Max && count[trying] < s.desk.Tries(); count[trying]++ {
		s.grow(trying)
	}
	// A try is refused only on what is settled. Until then a growth may yet bring it a buffer, or leave it a place.
	if s.desk.Tries() > 0 && count[parked] == len(s.growths) {
		s.refuseTry()
	}
}

func (s *shelf) refuseTry() {
	s.desk.FailTry(nil)
	s.desk.Unsettle()
}

func (s *shelf) grow(state growthState) {
	ctx, cancel := context.WithCancel(context.Background())
	g := &growth{state, cancel}
	s.growths = append(s.growths, g)

	var it item
	fault.Go(s.place(), func() (err error) {
		if state == trying {
			it, err = itemOf(s.device.Request(ctx, s.growthRequest(false)))
		} else {
			it, err = itemOf(s.await(g, s.device.RequestFuture(ctx, *s.growthRequest(true))))
		}
		return err
	}, func(err error) {
		cancel()
		s.desk.Post(func() { s.grown(g, it, err) })
	})
}

func (s *shelf) await(g *growth, f *lender.Future) (lender.Ref, error) {
	select {
	case <-f.Done():
	default:
		s.desk.Post(func() {
			if g.state == asking {
				g.state = parked
				s.desk.Unsettle()
			}
		})
	}
	return f.Result()
}

func (s *shelf) grown(g *growth, it item, err error) {
	s.growths = slices.DeleteFunc(s.growths, func(other *growth) bool { return other == g })
	s.desk.Unsettle()
	switch {
	case err == nil:
		s.add(it)
	case g.state == trying:
		s.desk.FailTry(err)
	case g.state != cancelled:
		s.desk.FailWaiter(err)
	}
}
