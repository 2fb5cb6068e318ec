package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lender"
	"github.com/allot/allot/internal/owners"
	"github.com/allot/allot/messages"
)

// This file is the Link as a lender.Backend.

const (
	maxTag = 64 << 10
	// How long a request that gave up waits for the device to decide the race. A grant that comes later is freed.
	withdrawalPatience = 500 * time.Millisecond
)

// Heritage implements lender.Backend.
func (l *Link) Heritage() *lender.Heritage { return &l.heritage }

// PID implements lender.Backend.
func (l *Link) PID() *actor.PID { return l.device }

func (l *Link) place() core.Place { return l.heritage.Info.Place }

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
	system := l.heritage.System
	if pid == nil || !owners.IsLocal(system, pid) {
		return nil
	}
	process, err := owners.Find(system, pid)
	if registered, _ := system.ProcessRegistry.Get(pid); err == nil && process != registered {
		return fmt.Errorf("%w: %v: the owner %s is not on the connection's actor system", core.ErrInvalid, l.place(), pid.Id)
	}
	return err
}

// farPID gives a PID as another node must see it.
func (l *Link) farPID(pid *actor.PID) *actor.PID {
	if pid != nil && lender.IsLocal(l.heritage.System, pid) {
		return l.heritage.System.NewLocalPID(pid.Id)
	}
	return pid
}

// Request implements lender.Backend.
func (l *Link) Request(ctx context.Context, r *lender.Request) (lender.Ref, error) {
	return l.RequestFuture(ctx, *r).Result()
}

// RequestFuture implements lender.Backend.
func (l *Link) RequestFuture(ctx context.Context, r lender.Request) *lender.Future {
	f := lender.NewFuture(ctx)
	err := cmp.Or(l.refusal(), lender.CheckAlignment(l.place(), r.Alignment), l.checkOwner(r.Owner))
	if ctx.Err() != nil {
		err = lender.Ended(ctx, l.place())
	} else if len(r.Note.Tag) > maxTag {
		err = fmt.Errorf("%w: %v: a tag of %d bytes, and the most is %d", core.ErrInvalid, l.place(), len(r.Note.Tag), maxTag)
	}
	if err != nil {
		f.Resolve(lender.Ref{}, err)
		return f
	}
	request := &messages.Alloc{
		Size: int64(r.Size), Alignment: int64(r.Alignment), Lazy: r.Lazy, Connection: l.attached.Connection,
		Tag: strings.ToValidUTF8(r.Note.Tag, "\uFFFD"), Owner: l.farPID(r.Owner),
	}
	post := timed
	if r.Wait {
		post, request.Wait = untimed, durationpb.New(-1)
	}
	var withdrawing atomic.Bool
	id := post(l, func(id uint64) answer { request.Id = id; return request }, func(a answer, err error) {
		grant, err := as[*messages.Allocated](l, outcome{a, err})
		ref := lender.NewRef(l.id, grant.GetHandle())
		switch {
		case err == nil && r.ForPool:
			l.mu.Lock()
			l.poolKeys[ref.Key()] = struct{}{}
			l.mu.Unlock()
		case errors.Is(err, context.Canceled) && withdrawing.Load():
			err = lender.Withdrawn(fmt.Errorf("%w: %v: %d bytes asked, limit %d", core.ErrOutOfMemory, l.place(), r.Size, l.heritage.Limit))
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

// Resolve implements lender.Backend.
func (l *Link) Resolve(h *messages.Handle) (lender.Ref, error) {
	if pool := lender.IssuerOf(h); pool != nil && slices.Contains(l.children(), pool) {
		return pool.Resolve(h)
	}
	if _, err := l.check(h); err != nil {
		return lender.Ref{}, err
	}
	return lender.NewRef(l.id, h), nil
}

// Stats implements lender.Backend.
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

// Live implements lender.Backend.
func (l *Link) Live(ctx context.Context) ([]lender.Holding, error) {
	out, err := l.deviceLive(ctx)
	for _, pool := range l.children() {
		lent, poolErr := pool.Live(ctx)
		out, err = append(out, lent...), errors.Join(err, poolErr)
	}
	return out, err
}

func (l *Link) deviceLive(ctx context.Context) (out []lender.Holding, _ error) {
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
				out = append(out, lender.Holding{Place: l.place(), Size: int(e.Size), Note: ledger.Note{Tag: e.Tag}, FarStack: e.Stack})
			}
		}
		start, more = start+len(page.Entries), page.More
	}
	return out, nil
}

// Report implements lender.Backend. Stacks, the picture, and the device's waits and refusals stay on its own node.
func (l *Link) Report(ctx context.Context, detailed bool) (lender.Report, error) {
	stats, err := l.Stats(ctx)
	report := lender.Report{
		Name: l.device.Id, Kind: lender.KindDevice, Waiters: stats.Waiters,
		Usage: lender.Usage{Allocated: stats.Allocated, Reserved: stats.Reserved, Limit: stats.Limit},
	}
	if detailed && err == nil {
		var out []lender.Holding
		out, err = l.deviceLive(ctx)
		for _, h := range out {
			report.Holders = append(report.Holders, lender.Holder{Note: h.Note, Buffers: 1, Bytes: int64(h.Size)})
		}
	}
	for _, pool := range l.children() {
		poolReport, poolErr := pool.Report(ctx, detailed)
		report.Pools, err = append(report.Pools, poolReport), errors.Join(err, poolErr)
	}
	return report, err
}

// ResetPeak implements lender.Backend.
func (l *Link) ResetPeak(ctx context.Context) error {
	_, err := ask[*messages.Done](ctx, l, untimed, func(id uint64) answer { return &messages.ResetPeak{Id: id} })
	return err
}

// Flush implements lender.Backend.
func (l *Link) Flush(ctx context.Context) error {
	_, err := ask[*messages.Done](ctx, l, untimed, func(id uint64) answer { return &messages.Flush{Id: id} })
	return err
}

// Close implements lender.Backend. It waits for no buffer: the device frees them.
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
	l.id.Leave()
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

func (l *Link) children() []*lender.Lender {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.pools))
}

// Adopt implements lender.Backend.
func (l *Link) Adopt(pool *lender.Lender) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.refusalLocked()
	if err == nil {
		l.pools[pool] = struct{}{}
	}
	return err
}

// Disown implements lender.Backend.
func (l *Link) Disown(pool *lender.Lender) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.pools, pool)
}
