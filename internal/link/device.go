package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/owners"
	"github.com/allot/allot/internal/report"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// This file is the Link as a backend.Backend.

const (
	maxTag = 64 << 10
	// How long a request that gave up waits for the device to decide the race. A grant that comes later is freed.
	withdrawalPatience = 500 * time.Millisecond
)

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

// checkOwner refuses an owner in this process that the device would not find under this node's address.
func (l *Link) checkOwner(pid *actor.PID) error {
	system := l.config.System
	if pid == nil || !owners.IsLocal(system, pid) {
		return nil
	}
	process, err := owners.Find(system, pid)
	if registered, _ := system.ProcessRegistry.Get(pid); err == nil && process != registered {
		return fmt.Errorf("%w: %v: the owner %s is not on the connection's actor system", core.ErrInvalid, l.place(), pid.Id)
	}
	return err
}

// remotePID gives a PID as another node must see it.
func (l *Link) remotePID(pid *actor.PID) *actor.PID {
	if pid != nil && owners.IsLocal(l.config.System, pid) {
		return l.config.System.NewLocalPID(pid.Id)
	}
	return pid
}

// Request implements backend.Backend.
func (l *Link) Request(ctx context.Context, r *request.Request) (handle.Ref, error) {
	return l.RequestFuture(ctx, *r).Result()
}

// RequestFuture implements backend.Backend.
func (l *Link) RequestFuture(ctx context.Context, r request.Request) *handle.Future {
	f := handle.NewFuture(ctx, false)
	err := cmp.Or(l.refusal(), request.CheckAlignment(l.place(), r.Alignment), l.checkOwner(r.Owner.PID))
	if ctx.Err() != nil {
		err = request.Ended(ctx, l.place())
	} else if len(r.Note.Tag) > maxTag {
		err = fmt.Errorf("%w: %v: a tag of %d bytes, and the most is %d", core.ErrInvalid, l.place(), len(r.Note.Tag), maxTag)
	}
	if err != nil {
		f.Resolve(handle.Ref{}, err)
		return f
	}
	alloc := &messages.Alloc{
		Size: int64(r.Size), Alignment: int64(r.Alignment), Lazy: r.Lazy, Connection: l.attached.Connection,
		Tag: strings.ToValidUTF8(r.Note.Tag, "\uFFFD"), Owner: l.remotePID(r.Owner.PID),
	}
	post := timed
	if r.Wait {
		post, alloc.Wait = untimed, durationpb.New(-1)
	}
	var withdrawing atomic.Bool
	id := post(l, func(id uint64) answer { alloc.Id = id; return alloc }, func(a answer, err error) {
		grant, err := as[*messages.Allocated](l, outcome{a, err})
		ref := handle.FromMessage(l.id, grant.GetHandle())
		switch {
		case err == nil && r.ForPool:
			l.mu.Lock()
			l.poolKeys[ref.Key()] = struct{}{}
			l.mu.Unlock()
		case errors.Is(err, context.Canceled) && withdrawing.Load():
			err = request.Withdrawn(fmt.Errorf("%w: %v: %d bytes asked, limit %d", core.ErrOutOfMemory, l.place(), r.Size, l.config.Limit))
		case errors.Is(err, core.ErrDevice):
			err = cmp.Or(l.refusal(), err) // it may be our own Close that ended the connection
		}
		f.Resolve(ref, err)
	})
	f.Parked(func() {
		select {
		case <-f.Done():
		default:
			withdrawing.Store(true)
			l.process.SendUserMessage(l.device, &actor.MessageEnvelope{Message: &messages.Cancel{Id: id}, Sender: l.self})
			time.AfterFunc(withdrawalPatience, func() { l.giveUp(id, context.Canceled) })
		}
	})
	return f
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

// Stats implements backend.Backend.
func (l *Link) Stats(ctx context.Context) (core.Stats, error) {
	l.mu.Lock()
	final := l.final
	l.mu.Unlock()
	if final != nil {
		return *final, nil
	}
	stats, err := ask[*messages.Stats](ctx, l, untimed, func(id uint64) answer { return &messages.GetStats{Id: id} })
	s := stats.GetDevice()
	return core.Stats{
		Allocated: s.GetAllocated(), PeakAllocated: s.GetPeakAllocated(), Reserved: s.GetReserved(), PeakReserved: s.GetPeakReserved(),
		Limit: s.GetLimit(), Buffers: int(s.GetBuffers()), Waiters: int(s.GetWaiters()), DriverCalls: s.GetDriverCalls(),
	}, err
}

// Live implements backend.Backend.
func (l *Link) Live(ctx context.Context) ([]report.Holding, error) {
	out, err := l.deviceLive(ctx)
	out, poolErr := backend.AppendLive(ctx, out, l.children())
	return out, errors.Join(err, poolErr)
}

func (l *Link) deviceLive(ctx context.Context) (out []report.Holding, _ error) {
	l.mu.Lock()
	poolKeys, closed := maps.Clone(l.poolKeys), l.final != nil
	l.mu.Unlock()
	for start, more := 0, !closed; more; {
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

// Report implements backend.Backend. Stacks, the address map, and the device's waits and refusals stay on its own node.
func (l *Link) Report(ctx context.Context, detailed bool) (report.Report, error) {
	stats, err := l.Stats(ctx)
	r := report.Report{
		Name: l.device.Id, Kind: "device", Waiters: stats.Waiters,
		Usage: report.Usage{Allocated: stats.Allocated, Reserved: stats.Reserved, Limit: stats.Limit},
	}
	if detailed && err == nil {
		var out []report.Holding
		out, err = l.deviceLive(ctx)
		for _, h := range out {
			r.Holders = append(r.Holders, report.Holder{Note: h.Note, Buffers: 1, Bytes: int64(h.Size)})
		}
	}
	pools, poolErr := backend.Reports(ctx, l.children(), detailed)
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
	for _, pool := range l.children() {
		pool.BeginClose()
	}
	l.tell(&messages.Detach{Connection: l.attached.Connection})
	final, err := l.Stats(ctx) // answered after the Detach
	l.mu.Lock()
	l.final = &final
	l.mu.Unlock()
	l.hangUp(l.refusal())
	l.id.Unregister()
	if errors.Is(err, core.ErrDevice) {
		err = nil // the link is lost, so the device frees everything by itself
	}
	for _, pool := range l.children() {
		if lent, _ := pool.Live(ctx); len(lent) == 0 && err == nil {
			err = pool.Close(ctx)
		}
	}
	return err
}

func (l *Link) children() []backend.Child {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pools.List()
}

// AddChild implements backend.Backend.
func (l *Link) AddChild(pool backend.Child) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.refusalLocked()
	if err == nil {
		l.pools.Add(pool)
	}
	return err
}

// RemoveChild implements backend.Backend.
func (l *Link) RemoveChild(pool backend.Child) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pools.Remove(pool)
}
