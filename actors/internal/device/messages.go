package device

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// ownMessages is the wire.Kind of a device.
type ownMessages struct {
	device *Device
	server *wire.Server
}

func (o *ownMessages) Receive(from wire.Asker, message any) bool {
	switch m := message.(type) {
	case *messages.Alloc:
		r := requestOf(m)
		r.Size, r.Lazy = int(m.GetSize()), m.GetLazy()
		o.server.Request(from, r, m.GetWait(), m.GetConnection())
	case *messages.AllocAll:
		o.allocAll(from, m)
	case *messages.ResetPeak:
		o.device.source.resetPeak()
		o.server.Conclude(from, nil)
	default:
		return o.server.ReceiveConnection(from, message)
	}
	return true
}

// allocation is what Alloc and AllocAll have in common.
type allocation interface {
	wire.Asking
	GetAlignment() int64
	GetPassive() bool
}

func requestOf(m allocation) request.Request {
	r := wire.RequestOf(m)
	r.Alignment, r.Passive = cmp.Or(int(m.GetAlignment()), 1), m.GetPassive()
	return r
}

func (o *ownMessages) allocAll(from wire.Asker, m *messages.AllocAll) {
	r := requestOf(m)
	var err error
	r.All, err = request.NewAll(o.device.source.place, len(m.GetSizes()))
	if err != nil {
		o.server.Conclude(from, err)
		return
	}
	for i, size := range m.GetSizes() {
		r.All.Sizes[i] = int(size)
	}
	o.server.Request(from, r, m.GetWait(), m.GetConnection())
}

func (o *ownMessages) Stats() *messages.Stats {
	stats := o.device.stats(o.device.State())
	demand := o.device.State().Books.Queue.Demand()
	return &messages.Stats{Figures: &messages.Stats_Device{Device: &messages.DeviceStats{
		Allocated: stats.Allocated, PeakAllocated: stats.PeakAllocated,
		Reserved: stats.Reserved, PeakReserved: stats.PeakReserved, Limit: stats.Limit,
		Buffers: int64(stats.Buffers), Waiters: int64(stats.Waiters), DriverCalls: stats.DriverCalls,
		WaitingBytes: demand.Bytes, OldestWait: durationpb.New(demand.OldestWait(time.Now())),
	}}}
}
