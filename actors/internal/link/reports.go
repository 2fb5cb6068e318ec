package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/account"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/messages"
)

// unlessGone drops an error that only says that the share or claim has closed, and so holds nothing.
func unlessGone(err error) error {
	if errors.Is(err, core.ErrClosed) && !errors.Is(err, core.ErrDevice) {
		return nil
	}
	return err
}

// deviceStats asks the device for its figures. Stats must work after Close too: a closed connection gives the last figures
// that came, and a closed share or claim only their peaks and limit.
func (l *Link) deviceStats(ctx context.Context) (*messages.DeviceStats, error) {
	stats, err := ask[*messages.Stats](ctx, l.session, untimed, &messages.GetStats{Id: l.newID(), Budget: l.budget})
	switch last := l.last.Load(); {
	case err == nil:
		l.last.Store(stats.GetDevice())
		return stats.GetDevice(), nil
	case unlessGone(err) != nil:
		return nil, err
	case l.parent != nil:
		return &messages.DeviceStats{
			PeakAllocated: last.GetPeakAllocated(), PeakReserved: last.GetPeakReserved(), Limit: cmp.Or(last.GetLimit(), l.terms.Limit),
		}, nil
	case last == nil:
		return nil, fmt.Errorf("%w, and its last figures never came", err)
	default:
		return last, nil
	}
}

// Stats implements backend.Backend.
func (l *Link) Stats(ctx context.Context) (core.Stats, error) {
	s, err := l.deviceStats(ctx)
	return core.Stats{
		Allocated: s.GetAllocated(), PeakAllocated: s.GetPeakAllocated(), Reserved: s.GetReserved(), PeakReserved: s.GetPeakReserved(),
		Limit: s.GetLimit(), Buffers: int(s.GetBuffers()), Waiters: int(s.GetWaiters()), DriverCalls: s.GetDriverCalls(),
	}, err
}

// Ceiling implements backend.Backend.
func (l *Link) Ceiling(ctx context.Context) (int64, error) {
	s, err := l.deviceStats(ctx)
	return s.GetCeiling(), err
}

// Held implements backend.Backend.
func (l *Link) Held(ctx context.Context, most int) ([]backend.Holding, error) {
	out, err := l.deviceHeld(ctx, most)
	out, poolErr := backend.AppendHeld(ctx, out, l.listChildren(), most)
	return out, errors.Join(err, poolErr)
}

func (l *Link) deviceHeld(ctx context.Context, most int) (out []backend.Holding, _ error) {
	poolKeys := l.pools.held()
	for start, more := 0, true; more && len(out) < most; {
		page, err := ask[*messages.Live](ctx, l.session, untimed, &messages.GetLive{Id: l.newID(), Start: int64(start), WithFreed: true, Budget: l.budget})
		if err != nil {
			return nil, unlessGone(err)
		}
		for _, e := range page.Entries {
			if _, ours := poolKeys[ledger.Key(e.Key)]; !ours && len(out) < most {
				out = append(out, l.holdingOf(e))
			}
		}
		start, more = start+len(page.Entries), page.More
	}
	return out, nil
}

func (l *Link) holdingOf(e *messages.Live_Entry) backend.Holding {
	h := backend.Holding{Place: l.place(), Size: int(e.Size), RemoteStack: e.Stack, Hold: backend.Hold{
		Note: ledger.Note{Tag: e.Tag}, Budget: e.Budget, Owner: e.Owner, PinnedBy: e.PinnedBy, Freed: e.Freed,
	}}
	if e.CountNative {
		h.Count = ledger.NativeCount
	} else if e.CountOnly {
		h.Count = ledger.HeapCount
	}
	if e.Since != nil {
		h.Since = e.Since.AsTime()
	}
	return h
}

// Waiting implements backend.Backend.
func (l *Link) Waiting(ctx context.Context) ([]backend.Waiter, error) {
	waiters, err := l.deviceWaiting(ctx, math.MaxInt)
	if err != nil {
		return nil, err
	}
	return backend.AppendWaiting(ctx, waiters, l.listChildren())
}

func (l *Link) deviceWaiting(ctx context.Context, most int) (waiters []backend.Waiter, _ error) {
	for more := true; more && len(waiters) < most; {
		question := &messages.GetWaiting{Id: l.newID(), Start: int64(len(waiters)), Budget: l.budget}
		page, err := ask[*messages.Waiting](ctx, l.session, untimed, question)
		if err != nil {
			return nil, unlessGone(err)
		}
		for _, e := range page.Entries {
			waiters = append(waiters, backend.Waiter{
				Size: e.Size, Note: ledger.Note{Tag: e.Tag}, RemoteStack: e.Stack, Budget: e.Budget, Priority: int(e.Priority), Since: e.Since.AsTime(),
				Reason: e.Reason,
			})
		}
		more = page.More
	}
	return waiters[:min(len(waiters), most)], nil
}

func processOf(p *messages.ProcessStats) backend.Process {
	return backend.Process{ID: p.GetId(), Figures: account.Figures{
		Total: p.GetTotal(), Source: p.GetSource(), Ceiling: p.GetCeiling(),
		Mapped: p.GetMapped(), Counted: p.GetCounted(), Promised: p.GetPromised(), Base: p.GetBase(), Room: p.GetCollectorRoom(),
	}}
}

// Report implements backend.Backend. Stacks, the address map, the figures of shares, claims and caches, and
// the device's waits and refusals stay on its own node.
func (l *Link) Report(ctx context.Context, detailed bool) (backend.Report, error) {
	stats, err := l.deviceStats(ctx)
	r := backend.Report{
		Name: l.pid.Id, Kind: l.kind,
		Usage:   backend.Usage{Allocated: stats.GetAllocated(), Reserved: stats.GetReserved(), Limit: stats.GetLimit()},
		Waiters: int(stats.GetWaiters()), WaitingBytes: stats.GetWaitingBytes(), OldestWait: stats.GetOldestWait().AsDuration(),
		Process: processOf(stats.GetProcess()),
	}
	if detailed && err == nil {
		r.Waiting, err = l.deviceWaiting(ctx, backend.MostWaiters)
	}
	if detailed && err == nil {
		var out []backend.Holding
		out, err = l.deviceHeld(ctx, backend.All)
		tally := backend.NewTally(&r)
		for _, h := range out {
			tally.Add(&backend.ListedHandle{Holding: h})
		}
	}
	pools, poolErr := backend.Reports(ctx, l.listChildren(), detailed)
	r.Pools = pools
	return r, errors.Join(err, poolErr)
}
