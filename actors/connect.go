package actors

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors/internal/link"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
)

// ConnectOption configures Connect.
type ConnectOption struct {
	apply func(*connectSettings)
}

type connectSettings struct {
	timeout *time.Duration // nil for the default
	mapped  bool
}

// WithTimeout sets how long a call without a context waits for its answer, and how much silence means that the link is
// lost. The default is 10 s, and for silence the server's lease if that is longer. A partition that is shorter than the timeout fails no
// call: on a silent link a call waits up to a fifth longer, and after a partition for as long as TCP may need to recover.
func WithTimeout(d time.Duration) ConnectOption {
	return ConnectOption{func(s *connectSettings) { s.timeout = &d }}
}

// WithMapping maps the file of a devices.File on this machine, so that Bytes and Addr work, and the bytes of copies skip the link.
// On another machine, or for another kind of device, Connect gives core.ErrInvalid.
//
// The client can then read and write all of that device, even through a share, so use one device for each party that is trusted
// differently. After a lost link the device keeps the client's memory until the client has unmapped it, or died. Slices then point at
// private zeros.
func WithMapping() ConnectOption { return ConnectOption{func(s *connectSettings) { s.mapped = true }} }

// Connect returns a Device for a device actor on another node, which the caller must Close. The system must have been
// given to node.Start. Connect blocks until the device answers, ctx ends, or the timeout passes; a device that cannot be
// reached, or whose node cannot dial back to this one, is core.ErrDevice.
//
// The Device and its buffers behave as local ones do, with these differences:
//   - Each call is a round trip, so none belongs in an actor's Receive. Those without a context end at the timeout.
//   - Bytes, View and Addr are core.ErrNotHost, unless WithMapping, and there are no streams. The device zeroes each new buffer.
//   - The connection owns what it allocates. Close frees all that at once, and leaves the device running.
//   - If the link is lost, the device frees it too, and every call is core.ErrDevice from then on: Connect again.
func Connect(ctx context.Context, system *actor.ActorSystem, pid *actor.PID, opts ...ConnectOption) (*Device, error) {
	_ = ctx.Err() // a nil ctx must panic here, before the link is registered and watches the device
	var settings connectSettings
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&settings)
		}
	}
	if system == nil || system.ProcessRegistry == nil || pid == nil || settings.timeout != nil && *settings.timeout <= 0 {
		return nil, fmt.Errorf("%w: Connect needs an actor system, a PID, and a timeout above 0", core.ErrInvalid)
	}
	here, _ := netip.ParseAddrPort(system.Address())
	there, _ := netip.ParseAddrPort(pid.Address)
	if here.Addr().IsUnspecified() && !there.Addr().IsLoopback() {
		return nil, fmt.Errorf("%w: this node's address is %v, to which %s cannot answer; start it on a specific one, or set node.Config.Advertise", core.ErrInvalid, here, pid.Address)
	}
	var timeout time.Duration
	if settings.timeout != nil {
		timeout = *settings.timeout
	}
	return deviceOf(link.Dial(ctx, backend.DeviceConfig{System: system, LeakError: newLeakError}, pid, timeout, settings.mapped))
}
