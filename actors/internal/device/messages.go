package device

import (
	"cmp"

	"github.com/allot/allot/internal/ledger"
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
		o.server.Request(from, request.Request{
			Size: int(m.GetSize()), Alignment: cmp.Or(int(m.GetAlignment()), 1), Zeroed: m.GetZeroed(), Lazy: m.GetLazy(),
			Note: ledger.Note{Tag: m.GetTag()}, Owner: request.Owner{PID: m.GetOwner()},
		}, m.GetWait(), m.GetConnection())
	case *messages.ResetPeak:
		o.device.source.resetPeak()
		o.server.Conclude(from, nil)
	default:
		return o.server.ReceiveConnection(from, message)
	}
	return true
}

func (o *ownMessages) Stats() *messages.Stats {
	stats := o.device.stats(o.device.State())
	return &messages.Stats{Figures: &messages.Stats_Device{Device: &messages.DeviceStats{
		Allocated: stats.Allocated, PeakAllocated: stats.PeakAllocated,
		Reserved: stats.Reserved, PeakReserved: stats.PeakReserved, Limit: stats.Limit,
		Buffers: int64(stats.Buffers), Waiters: int64(stats.Waiters), DriverCalls: stats.DriverCalls,
	}}}
}
