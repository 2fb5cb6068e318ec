package actors

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/lender"
)

const (
	// Long enough that a busy device gathers room for a large request, and short enough to end a deadlock unnoticed.
	passingGrace = 100 * time.Millisecond
	// Beyond any machine, and small enough that no sum or multiple of sizes wraps.
	maxLimit = 1 << 56
)

// SpawnDevice starts a root actor for d on system; a nil system makes a private, silent one. It takes over d and closes
// it, on failure too. The caller must Close the result. A bad option, or a name in use, is core.ErrInvalid.
func SpawnDevice(system *actor.ActorSystem, d devices.Device, opts ...Option) (*Device, error) {
	if d == nil {
		return nil, fmt.Errorf("%w: the device is nil", core.ErrInvalid)
	}
	s := settings{limit: math.MaxInt64, maxWaiters: lender.DefaultMaxWaiters}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&s)
		}
	}
	st := &stock{budget: newBudget(d), streams: streamSet{open: map[*Stream]struct{}{}}}
	l, err := spawn(system, st, s)
	if err != nil {
		return nil, errors.Join(err, st.closeAll())
	}
	return (*Device)(lender.NewDoor(&local{l, st}, l)), nil
}

func spawn(system *actor.ActorSystem, st *stock, s settings) (*lender.Lender, error) {
	b := &st.budget
	if err := b.setLimit(s.limit); err != nil {
		return nil, err
	}
	if s.maxWaiters < 0 {
		return nil, fmt.Errorf("%w: %v: the most waiters cannot be %d", core.ErrInvalid, b.info.Place, s.maxWaiters)
	}
	if system == nil {
		system = actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
			return slog.New(slog.DiscardHandler)
		}))
	}
	_, host := b.device.(devices.HostMemory)
	if s.stacks = s.stacks || s.checks != nil; !host {
		s.checks = nil
	}
	if st.unit = 1; s.build == nil {
		st.unit = b.info.Alignment
	}
	config := lender.Config{
		Heritage: lender.Heritage{
			System: system, Info: b.info, Limit: b.limit, Unit: st.unit, Host: host,
			Stacks: s.stacks, Checks: s.checks, LeakError: newLeakError,
		},
		Kind:       lender.KindDevice,
		Name:       s.name,
		MaxWaiters: s.maxWaiters,
		Grace:      passingGrace,
	}
	return lender.Spawn(config, func(desk *lender.Desk) (lender.Stock, error) {
		b.desk = desk
		return st, st.open(s)
	})
}

// local is the lender.Backend of a device in this process.
type local struct {
	*lender.Lender
	stock *stock
}

func (l *local) Stats(ctx context.Context) (core.Stats, error) {
	return lender.Ask(ctx, l.Lender, func(*lender.Desk) core.Stats { return l.stock.stats() })
}

func (l *local) ResetPeak(ctx context.Context) error {
	_, err := lender.Ask(ctx, l.Lender, func(*lender.Desk) struct{} {
		l.stock.ResetPeak()
		return struct{}{}
	})
	return err
}
