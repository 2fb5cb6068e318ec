package actors

import (
	"errors"
	"fmt"
	"log/slog"
	"math"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors/internal/device"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/shell"
)

// SpawnDevice starts a root actor for d on system; a nil system makes a private, silent one. It takes over d and closes
// it, on failure too. The caller must Close the result. A bad option, or a name in use, is core.ErrInvalid.
func SpawnDevice(system *actor.ActorSystem, d devices.Device, opts ...Option) (*Device, error) {
	if d == nil {
		return nil, fmt.Errorf("%w: the device is nil", core.ErrInvalid)
	}
	if system != nil && system.ProcessRegistry == nil {
		return nil, errors.Join(fmt.Errorf("%w: the actor system is zero; actor.NewActorSystem makes one", core.ErrInvalid), d.Close())
	}
	settings := device.Settings{Limit: math.MaxInt64, MaxWaiters: shell.DefaultMaxWaiters, LeakError: newLeakError}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&settings)
		}
	}
	if system == nil {
		system = actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
			return slog.New(slog.DiscardHandler)
		}))
	}
	return deviceOf(device.Spawn(system, d, settings))
}
