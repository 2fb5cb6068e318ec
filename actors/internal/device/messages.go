package device

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// ownMessages is the wire.Kind of a device.
type ownMessages struct {
	source        *source
	server        *wire.Server
	subscriptions map[wire.AskerKey]*subscription
}

func (o *ownMessages) Receive(from wire.Asker, message any) bool {
	if c := o.source.caches.Of(&from.Budget.Budget); c != nil && c.Receive(o.server, from, message) {
		return true
	}
	switch m := message.(type) {
	case *messages.Alloc:
		r := request.Request{Options: request.OptionsOf(m), Size: int(m.GetSize()), Lazy: m.GetLazy(), Passive: m.GetPassive()}
		o.server.Request(from, r, m.GetWait(), m.GetConnection())
	case *messages.AllocAll:
		o.allocAll(from, m)
	case *messages.ResetPeak:
		o.source.resetPeak(from.Budget)
		o.server.Conclude(from, nil)
	case *messages.Share:
		o.open(from, m.GetConnection(), m.GetName(), func(request.Owner) (*shell.Budget, error) {
			return openShare(from.Budget, new(shell.Scope), backend.ShareConfig{Name: shareName(from, m.GetName()), Min: m.GetMin(), Max: m.GetMax()})
		})
	case *messages.Claim:
		o.open(from, m.GetConnection(), m.GetTag(), func(via request.Owner) (*shell.Budget, error) {
			return openClaim(from.Budget, new(shell.Scope), m.GetMost(), new(request.OptionsOf(m)), via)
		})
	case *messages.SetLimit:
		o.server.Await(from, m.GetConnection(), m.GetWait(), func(w *lending.Waiter) {
			o.source.limits.set(&limitChange{budget: from.Budget, target: m.GetBytes(), byTenant: from.IsTenant}, w)
		})
	case *messages.OnPressure:
		o.server.Conclude(from, o.onPressure(from, m.GetConnection()))
	case *messages.Reclaimed:
		if s := o.subscriptions[from.Key()]; s != nil {
			from.Budget.State.Books.Queue.Returned(&s.Subscriber)
		}
	case *messages.StopPressure:
		o.stopPressure(from)
		o.server.Conclude(from, nil)
	default:
		return o.server.ReceiveConnection(from, message)
	}
	return true
}

func (o *ownMessages) allocAll(from wire.Asker, m *messages.AllocAll) {
	r := request.Request{Options: request.OptionsOf(m), Passive: m.GetPassive()}
	var err error
	r.All, err = request.NewAll(o.source.place, len(m.GetSizes()))
	if err != nil {
		o.server.Conclude(from, err)
		return
	}
	for i, size := range m.GetSizes() {
		r.All.Sizes[i] = int(size)
	}
	o.server.Request(from, r, m.GetWait(), m.GetConnection())
}

// shareName gives the name of a share that a message makes. A name is a PID, of which the whole actor system has one set. So a tenant's
// names begin with that of their parent, and take none from the operator or from another tenant.
func shareName(from wire.Asker, asked string) string {
	if !from.IsTenant || asked == "" {
		return asked
	}
	return from.Budget.Scope().Name() + "/" + asked
}

// open answers Share and Claim.
func (o *ownMessages) open(from wire.Asker, connection uint64, text string, open func(via request.Owner) (*shell.Budget, error)) {
	var opened *shell.Budget
	attempt := func() error {
		via, err := o.server.Via(connection)
		if err := cmp.Or(err, o.server.CheckText(from, text)); err != nil || from.PID == nil {
			return err
		}
		budget, err := open(via)
		if err != nil {
			return err
		}
		opened = budget
		closeWith(opened, via)
		return nil
	}
	o.source.room.retryWhilePending(attempt, func(err error) {
		if opened == nil {
			o.server.Conclude(from, err)
		} else {
			o.server.Opened(from, opened)
		}
	})
}

func (o *ownMessages) Stats(of *shell.Budget) *messages.Stats {
	if of.CacheStats != nil {
		stats := of.CacheStats()
		return &messages.Stats{Figures: &messages.Stats_Cache{Cache: &messages.CacheStats{
			Hits: stats.Hits, Misses: stats.Misses, Evictions: stats.Evictions,
			Bytes: stats.Bytes, Pinned: stats.Pinned, BytesBelow: stats.BytesBelow, Entries: int64(stats.Entries),
		}}}
	}
	stats := o.source.statsOf(of)
	return &messages.Stats{Figures: &messages.Stats_Device{Device: &messages.DeviceStats{
		Allocated: stats.Allocated, PeakAllocated: stats.PeakAllocated,
		Reserved: stats.Reserved, PeakReserved: stats.PeakReserved, Limit: stats.Limit,
		Buffers: int64(stats.Buffers), Waiters: int64(stats.Waiters), DriverCalls: stats.DriverCalls, Ceiling: of.Ceiling(),
		WaitingBytes: of.Figures().WaitingBytes, OldestWait: durationpb.New(of.OldestWait(time.Now())),
		Process: o.processStats(of),
	}}}
}

func (o *ownMessages) processStats(of *shell.Budget) *messages.ProcessStats {
	p := o.source.process()
	if p.Total == 0 || !of.IsRoot() { // a tenant sees only its own figures
		return nil
	}
	return &messages.ProcessStats{
		Id: p.ID, Total: p.Total, Source: strings.ToValidUTF8(p.Source, "\uFFFD"), Ceiling: p.Ceiling,
		Mapped: p.Mapped, Counted: p.Counted, Promised: p.Promised, Base: p.Base, CollectorRoom: p.Room,
	}
}
