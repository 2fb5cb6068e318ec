package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/lender"
)

// spawn fills a shelf, and starts an actor around the stock that it is part of.
func spawn(ctx context.Context, dev *actors.Device, cfg Config, kind lender.Kind, s *shelf, stock lender.Stock) (*lender.Lender, error) {
	if dev == nil {
		return nil, fmt.Errorf("%w: the device of a %s is nil", core.ErrInvalid, kind)
	}
	door := (*lender.Door)(dev)
	heritage := door.Backend().Heritage()
	cfg.Max = cmp.Or(cfg.Max, cfg.Keep)
	cfg.Alignment = cmp.Or(cfg.Alignment, 1)
	cfg.MaxWaiters = cmp.Or(cfg.MaxWaiters, lender.DefaultMaxWaiters)
	s.cfg, s.device, s.title = cfg, door.Backend(), string(kind)
	if cfg.Name != "" {
		s.title += " " + cfg.Name
	}
	if err := cfg.check(heritage, s.title); err != nil {
		return nil, err
	}
	if ctx.Err() != nil {
		return nil, lender.Ended(ctx, heritage.Info.Place)
	}
	if err := s.fill(ctx, door.Stocking()); err != nil {
		return nil, err
	}

	config := lender.Config{Heritage: *heritage, Kind: kind, Name: cfg.Name, MaxWaiters: cfg.MaxWaiters, Parent: s.device}
	l, err := lender.Spawn(config, func(desk *lender.Desk) (lender.Stock, error) {
		s.desk = desk
		return stock, nil
	})
	if err != nil {
		s.giveBack(0)
		return nil, err
	}
	if err := s.device.Adopt(l); err != nil {
		return nil, errors.Join(err, l.Close(context.WithoutCancel(ctx)))
	}
	return l, nil
}

func (cfg Config) check(device *lender.Heritage, title string) error {
	refuse := func(kind error, format string, args ...any) error {
		return fmt.Errorf("%w: %v: %s: %s", kind, device.Info.Place, title, fmt.Sprintf(format, args...))
	}
	switch {
	case cfg.Size < 1:
		return refuse(core.ErrInvalid, "Size is %d, and must be at least 1", cfg.Size)
	case cfg.Keep < 0 || cfg.Max < max(cfg.Keep, 1):
		return refuse(core.ErrInvalid, "Keep is %d and Max is %d; Max must be at least Keep and 1, and Keep at least 0", cfg.Keep, cfg.Max)
	case cfg.MaxWaiters < 0:
		return refuse(core.ErrInvalid, "MaxWaiters is negative: %d", cfg.MaxWaiters)
	case int64(cfg.Size) > device.Limit:
		return refuse(core.ErrTooLarge, "Size is %d, and the limit is %d", cfg.Size, device.Limit)
	case cfg.Max > math.MaxInt/cfg.Size:
		return refuse(core.ErrInvalid, "%d buffers of %d bytes overflow an int", cfg.Max, cfg.Size)
	}
	if err := lender.CheckAlignment(device.Info.Place, cfg.Alignment); err != nil {
		return err
	}
	if each := int64((cfg.Size + device.Unit - 1) &^ (device.Unit - 1)); int64(cfg.Keep) > device.Limit/each {
		return refuse(core.ErrTooLarge, "Keep is %d buffers of %d bytes, and the limit is %d", cfg.Keep, each, device.Limit)
	}
	return nil
}

// fill takes Keep buffers, or none. It waits for room only while it has the device's turn to do so.
func (s *shelf) fill(ctx context.Context, turn chan struct{}) error {
	err := s.takeKeep(ctx, false)
	if !errors.Is(err, core.ErrOutOfMemory) {
		return err
	}
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return fmt.Errorf("%w; the wait ended: %w", err, ctx.Err())
	}
	waitErr := s.takeKeep(ctx, true)
	if waitErr != nil && ctx.Err() != nil && !errors.Is(waitErr, core.ErrOutOfMemory) {
		return errors.Join(err, waitErr)
	}
	return waitErr
}

func (s *shelf) takeKeep(ctx context.Context, wait bool) error {
	for s.count < s.cfg.Keep {
		it, err := itemOf(s.device.Request(ctx, s.growthRequest(wait)))
		if err != nil {
			s.giveBack(0)
			return err
		}
		s.add(it)
	}
	return nil
}
