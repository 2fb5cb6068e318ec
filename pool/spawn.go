package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/wire"
)

// A kind is what makes an actor around a freeList a pool, or a queue.
type kind interface {
	shell.Source
	wire.Kind
	// configure sets what is particular to the kind.
	configure(*shell.Config)
	// bind gives it its actor, before that starts.
	bind(*shell.Actor, *wire.Server)
}

// spawn fills a free list, and starts an actor around the kind that it is part of.
func spawn(ctx context.Context, dev *actors.Device, cfg Config, kindName string, f *freeList, k kind) (*shell.Actor, error) {
	on, err := (*shell.Front)(dev).Backend()
	if err != nil {
		return nil, err
	}
	cfg.Max = cmp.Or(cfg.Max, cfg.Keep)
	defaults := &on.Terms().Defaults
	cfg.Alignment = cmp.Or(cfg.Alignment, defaults.Alignment, 1)
	cfg.MaxWaiters = cmp.Or(cfg.MaxWaiters, shell.DefaultMaxWaiters)
	f.cfg, f.device, f.title = cfg, on, kindName
	f.busyByStream, f.busyByWork = busyBy[request.Stream]{}, busyBy[*handle.Work]{}
	if cfg.Name != "" {
		f.title += " " + cfg.Name
	}
	device := f.device.Config()
	if err := cfg.check(f.device, f.title); err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, request.Ended(ctx, device.Place)
	}
	if err := cfg.checkCeiling(ctx, f.device, f.title); err != nil {
		return nil, err
	}
	config := shell.Config{
		DeviceConfig: *device, Kind: kindName, Name: cfg.Name, MaxWaiters: cfg.MaxWaiters,
		Capacity: int64(cfg.Size) * int64(cfg.Max), Parent: f.device,
		Defaults: defaults.Without(request.AlignedTo | request.Growable), // the items have the alignment, and never grow
		Leases:   device.Place.Node == "", PoolSize: cfg.Size,
	}
	k.configure(&config)
	a, root := shell.New(config)
	f.inside, f.checks = root.State, root.State.Books.Checks
	f.inside.Books.Pool = f
	// A claim's defaults are for the buffers that the pool lends, and not for its own items. But only the device can skip their clearing.
	own := request.Options{Given: request.EveryKind &^ request.Uninitialized, Alignment: cfg.Alignment, Tag: f.title}
	f.growth = growth{
		device: f.device, post: a.Post, add: f.add,
		each: request.Request{Options: own, Size: cfg.Size, Pool: rand.Uint64() | 1, Wait: true},
	}
	if device.Stacks { // the pool grows on goroutines whose stacks have nothing of the user's
		f.growth.each.Stack = callstack.Caller()
	}
	if cfg.Keep > 0 {
		items, err := take(ctx, f.device, f.growth.each, cfg.Keep, func() {})
		if err != nil {
			return nil, err
		}
		f.add(items)
	}
	server := wire.NewServer(a, root.State, k)
	k.bind(a, server)
	if err := a.Start(k, server); err != nil {
		for _, number := range f.idle {
			f.discard(number)
		}
		return nil, err
	}
	if err := f.device.AddChild(a.Root()); err != nil {
		return nil, errors.Join(err, a.Root().Close(context.WithoutCancel(ctx)))
	}
	return a, nil
}

func (cfg Config) check(on backend.Backend, title string) error {
	device := on.Config()
	refuse := func(kind error, format string, args ...any) error {
		return fmt.Errorf("%w: %v: %s: %s", kind, device.Place, title, fmt.Sprintf(format, args...))
	}
	switch {
	case on.Terms().Defaults.Count != ledger.NoCount:
		return refuse(core.ErrInvalid, "its claim lends only counts")
	case cfg.Size < 1:
		return refuse(core.ErrInvalid, "Size is %d, and must be at least 1", cfg.Size)
	case cfg.Keep < 0 || cfg.Max < max(cfg.Keep, 1):
		return refuse(core.ErrInvalid, "Keep is %d and Max is %d; Max must be at least Keep and 1, and Keep at least 0", cfg.Keep, cfg.Max)
	case cfg.MaxWaiters < 0:
		return refuse(core.ErrInvalid, "MaxWaiters is negative: %d", cfg.MaxWaiters)
	case cfg.Max > math.MaxInt/cfg.Size:
		return refuse(core.ErrInvalid, "%d buffers of %d bytes overflow an int", cfg.Max, cfg.Size)
	}
	return request.CheckAlignment(device.Place, cfg.Alignment)
}

// checkFit refuses a number of buffers that a budget with some limit could never hold at once.
func (cfg Config) checkFit(on backend.Backend, limit int64, title, what string, count int) error {
	device := on.Config()
	if int64(count) > limit/int64(cfg.Size) {
		return tooMany(device.Place, title, what, count, cfg.Size, limit)
	}
	each := (cfg.Size + device.Unit - 1) &^ (device.Unit - 1) // as the device rounds it
	if int64(count) > device.Limit/int64(each) {
		return tooMany(device.Place, title, what, count, each, device.Limit)
	}
	return nil
}

// checkCeiling refuses a pool that could never have its buffers. In a claim that covers all Max of them, since a request above a
// claim's most fails and does not wait.
func (cfg Config) checkCeiling(ctx context.Context, on backend.Backend, title string) error {
	ceiling, err := on.Ceiling(ctx)
	switch {
	case err != nil:
		return err
	case int64(cfg.Size) > ceiling:
		return fmt.Errorf("%w: %v: %s: Size is %d, and the limit is %d", core.ErrTooLarge, on.Config().Place, title, cfg.Size, ceiling)
	case on.Terms().IsClaim:
		return cfg.checkFit(on, ceiling, title, "in a claim, Max is", cfg.Max)
	}
	return cfg.checkFit(on, ceiling, title, "Keep is", cfg.Keep)
}

func tooMany(place core.Place, title, what string, count, each int, limit int64) error {
	return fmt.Errorf("%w: %v: %s: %s %d buffers of %d bytes, and the limit is %d", core.ErrTooLarge, place, title, what, count, each, limit)
}
