package link

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/report"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// This file is the Link as a backend.Backend.

// Config implements backend.Backend.
func (l *Link) Config() *backend.DeviceConfig { return &l.config }

// PID implements backend.Backend.
func (l *Link) PID() *actor.PID { return l.device }

func (l *Link) place() core.Place { return l.config.Place }

func (l *Link) refusal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.refusalLocked()
}

func (l *Link) refusalLocked() error {
	if l.closing {
		return fmt.Errorf("%w: %v: the connection lends nothing more", core.ErrClosed, l.place())
	}
	return l.err
}

// Resolve implements backend.Backend.
func (l *Link) Resolve(h *messages.Handle) (handle.Ref, error) {
	if pool := shell.ChildThatIssued(h, l.device); pool != nil {
		return pool.Resolve(h)
	}
	if _, err := l.check(h); err != nil {
		return handle.Ref{}, err
	}
	return handle.FromMessage(l.id, h), nil
}

// finalStats gives the figures as of Close, or nil before that.
func (l *Link) finalStats() *messages.Stats {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.final
}

func (l *Link) deviceStats(ctx context.Context) (*messages.DeviceStats, error) {
	if final := l.finalStats(); final != nil {
		return final.GetDevice(), nil
	}
	stats, err := ask[*messages.Stats](ctx, l, untimed, func(id uint64) answer { return &messages.GetStats{Id: id} })
	return stats.GetDevice(), err
}

// Stats implements backend.Backend.
func (l *Link) Stats(ctx context.Context) (core.Stats, error) {
	s, err := l.deviceStats(ctx)
	return core.Stats{
		Allocated: s.GetAllocated(), PeakAllocated: s.GetPeakAllocated(), Reserved: s.GetReserved(), PeakReserved: s.GetPeakReserved(),
		Limit: s.GetLimit(), Buffers: int(s.GetBuffers()), Waiters: int(s.GetWaiters()), DriverCalls: s.GetDriverCalls(),
	}, err
}

// Live implements backend.Backend.
func (l *Link) Live(ctx context.Context) ([]report.Holding, error) {
	out, err := l.deviceLive(ctx)
	out, poolErr := backend.AppendLive(ctx, out, l.listChildren())
	return out, errors.Join(err, poolErr)
}

func (l *Link) deviceLive(ctx context.Context) (out []report.Holding, _ error) {
	poolKeys := l.pools.held()
	for start, more := 0, l.finalStats() == nil; more; {
		page, err := ask[*messages.Live](ctx, l, untimed, func(id uint64) answer { return &messages.GetLive{Id: id, Start: int64(start)} })
		if err != nil {
			return nil, err
		}
		for _, e := range page.Entries {
			if _, ours := poolKeys[ledger.Key(e.Key)]; !ours {
				out = append(out, report.Holding{Place: l.place(), Size: int(e.Size), Note: ledger.Note{Tag: e.Tag}, RemoteStack: e.Stack})
			}
		}
		start, more = start+len(page.Entries), page.More
	}
	return out, nil
}

// Waiting implements backend.Backend.
func (l *Link) Waiting(ctx context.Context) ([]report.Waiter, error) {
	waiters, err := l.deviceWaiting(ctx, math.MaxInt)
	if err != nil {
		return nil, err
	}
	return backend.AppendWaiting(ctx, waiters, l.listChildren())
}

func (l *Link) deviceWaiting(ctx context.Context, most int) (waiters []report.Waiter, _ error) {
	if err := l.require(wire.FeatureGetWaiting); err != nil {
		return nil, err
	}
	for more := l.finalStats() == nil; more && len(waiters) < most; {
		page, err := ask[*messages.Waiting](ctx, l, untimed, func(id uint64) answer {
			return &messages.GetWaiting{Id: id, Start: int64(len(waiters))}
		})
		if err != nil {
			return nil, err
		}
		for _, e := range page.Entries {
			waiters = append(waiters, report.Waiter{
				Size: e.Size, Note: ledger.Note{Tag: e.Tag}, RemoteStack: e.Stack, Budget: e.Budget, Priority: int(e.Priority), Since: e.Since.AsTime(),
			})
		}
		more = page.More
	}
	return waiters[:min(len(waiters), most)], nil
}

// Report implements backend.Backend. Stacks, the address map, and the device's waits and refusals stay on its own node.
func (l *Link) Report(ctx context.Context, detailed bool) (report.Report, error) {
	stats, err := l.deviceStats(ctx)
	r := report.Report{
		Name: l.device.Id, Kind: "device",
		Usage:   report.Usage{Allocated: stats.GetAllocated(), Reserved: stats.GetReserved(), Limit: stats.GetLimit()},
		Waiters: int(stats.GetWaiters()), WaitingBytes: stats.GetWaitingBytes(), OldestWait: stats.GetOldestWait().AsDuration(),
	}
	if detailed && err == nil && l.knows(wire.FeatureGetWaiting) {
		r.Oldest, err = l.deviceWaiting(ctx, report.MostWaiters)
	}
	if detailed && err == nil {
		var out []report.Holding
		out, err = l.deviceLive(ctx)
		for _, h := range out {
			r.Holders = append(r.Holders, report.Holder{Note: h.Note, Buffers: 1, Bytes: int64(h.Size)})
		}
	}
	pools, poolErr := backend.Reports(ctx, l.listChildren(), detailed)
	r.Pools = pools
	return r, errors.Join(err, poolErr)
}

// ResetPeak implements backend.Backend.
func (l *Link) ResetPeak(ctx context.Context) error {
	_, err := ask[*messages.Done](ctx, l, untimed, func(id uint64) answer { return &messages.ResetPeak{Id: id} })
	return err
}

// Flush implements backend.Backend.
func (l *Link) Flush(ctx context.Context) error {
	_, err := ask[*messages.Done](ctx, l, untimed, func(id uint64) answer { return &messages.Flush{Id: id} })
	return err
}

// Close implements backend.Backend. It waits for no buffer: the device frees them.
func (l *Link) Close(ctx context.Context) (err error) {
	l.mu.Lock()
	again := l.closing
	l.closing = true
	l.mu.Unlock()
	if again {
		select {
		case <-l.lost:
		case <-ctx.Done():
		}
		return nil
	}
	for _, pool := range l.listChildren() {
		pool.BeginClose()
	}
	l.tell(&messages.Detach{Connection: l.attached.Connection})
	final, err := l.deviceStats(ctx) // answered after the Detach
	l.mu.Lock()
	l.final = &messages.Stats{Figures: &messages.Stats_Device{Device: final}}
	l.mu.Unlock()
	l.hangUp(l.refusal())
	l.id.Unregister()
	if errors.Is(err, core.ErrDevice) {
		err = nil // the link is lost, so the device frees everything by itself
	}
	for _, pool := range l.listChildren() {
		if lent, _ := pool.Live(ctx); len(lent) == 0 && err == nil {
			err = pool.Close(ctx)
		}
	}
	return err
}

func (l *Link) listChildren() []backend.Child {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.children.List()
}

// AddChild implements backend.Backend.
func (l *Link) AddChild(pool backend.Child) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.refusalLocked()
	if err == nil {
		l.children.Add(pool)
	}
	return err
}

// RemoveChild implements backend.Backend.
func (l *Link) RemoveChild(pool backend.Child) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.children.Remove(pool)
}
