package device

import (
	"cmp"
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

func (o *ownMessages) device(scope *shell.Scope) *Device { return &Device{scope, o.source} }

func (o *ownMessages) Receive(from wire.Asker, message any) bool {
	switch m := message.(type) {
	case *messages.Alloc:
		r := requestOf(m)
		r.Size, r.Lazy, r.Passive = int(m.GetSize()), m.GetLazy(), m.GetPassive()
		o.server.Request(from, r, m.GetWait(), m.GetConnection())
	case *messages.AllocAll:
		o.allocAll(from, m)
	case *messages.ResetPeak:
		o.device(from.Scope).resetPeak()
		o.server.Conclude(from, nil)
	case *messages.Share:
		o.open(from, m.GetConnection(), m.GetName(), func(d *Device) (*Device, error) {
			return d.openShare(backend.ShareConfig{Name: m.GetName(), Min: m.GetMin(), Max: m.GetMax()})
		})
	case *messages.Claim:
		o.open(from, m.GetConnection(), m.GetTag(), func(d *Device) (*Device, error) { return o.claim(d, m) })
	case *messages.SetLimit:
		o.server.Await(from, m.GetWait(), func(w *lending.Waiter) { o.source.limits.set(from.Scope, m.GetBytes(), w) })
	case *messages.OnPressure:
		o.server.Conclude(from, o.onPressure(from, m.GetConnection()))
	case *messages.Reclaimed:
		if s := o.subscriptions[from.Key()]; s != nil {
			s.Returned()
		}
	case *messages.StopPressure:
		o.stopPressure(from)
		o.server.Conclude(from, nil)
	default:
		return o.server.ReceiveConnection(from, message)
	}
	return true
}

// allocation is what Alloc, AllocAll and Claim have in common.
type allocation interface {
	wire.Asking
	GetAlignment() int64
	GetGrowable() int64
}

func requestOf(m allocation) request.Request {
	r := wire.RequestOf(m)
	r.Alignment, r.Most = cmp.Or(int(m.GetAlignment()), 1), int(m.GetGrowable())
	return r
}

func (o *ownMessages) allocAll(from wire.Asker, m *messages.AllocAll) {
	r := requestOf(m)
	r.Passive = m.GetPassive()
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

// open answers Share and Claim.
func (o *ownMessages) open(from wire.Asker, connection uint64, text string, open func(parent *Device) (*Device, error)) {
	client, err := o.server.OwnerOn(connection, nil)
	if err := cmp.Or(err, o.server.CheckText(from, text)); err != nil || from.PID == nil {
		o.server.Conclude(from, err)
		return
	}
	opened, err := open(o.device(from.Scope))
	if err != nil {
		o.server.Conclude(from, err)
		return
	}
	opened.endWith(client)
	o.server.Opened(from, opened.Scope)
}

func (o *ownMessages) claim(parent *Device, m *messages.Claim) (*Device, error) {
	r := requestOf(m)
	return parent.openClaim(m.GetMost(), request.DefaultsOf(&r), r.Owner)
}

func (o *ownMessages) Stats(of *shell.Scope) *messages.Stats {
	stats := o.device(of).stats(nil)
	return &messages.Stats{Figures: &messages.Stats_Device{Device: &messages.DeviceStats{
		Allocated: stats.Allocated, PeakAllocated: stats.PeakAllocated,
		Reserved: stats.Reserved, PeakReserved: stats.PeakReserved, Limit: stats.Limit,
		Buffers: int64(stats.Buffers), Waiters: int64(stats.Waiters), DriverCalls: stats.DriverCalls,
		WaitingBytes: of.Account.Figures().WaitingBytes, OldestWait: durationpb.New(of.Account.OldestWait(time.Now())),
	}}}
}
