// Package device is the actor of a device in this process: a shell around that device's memory and streams.
package device

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/actors/internal/resize"
	"github.com/allot/allot/actors/internal/stream"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/sharedfile"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/wire"
)

// Settings is what the options of actors.SpawnDevice set.
type Settings struct {
	Name       string
	Limit      int64
	MaxWaiters int
	IdleAfter  *time.Duration // nil for the default
	Stacks     bool
	Checks     func(error)
	Log        io.Writer
	Build      memory.Build
	LeakError  func(out []backend.Holding, isCut bool, cause error) error
}

// Device is the backend.Backend of a device in this process, or of a share or claim in it.
type Device struct {
	*shell.Scope
	source *source
}

// Spawn starts the actor. It takes over d and closes it, on failure too.
func Spawn(system *actor.ActorSystem, d devices.Device, settings Settings) (*Device, error) {
	dev := &Device{source: &source{place: d.Info().Place, device: d}}
	capacity := dev.source.room.join(dev.source)
	var err error
	dev.source.memory, err = memory.New(d, capacity, settings.Limit, settings.Build)
	if err == nil {
		err = dev.start(system, settings)
	}
	if err != nil {
		dev.source.room.leave()
		return nil, errors.Join(err, dev.source.close())
	}
	return dev, nil
}

func (d *Device) start(system *actor.ActorSystem, settings Settings) error {
	s := d.source
	if settings.MaxWaiters < 0 {
		return fmt.Errorf("%w: %v: the most waiters cannot be %d", core.ErrInvalid, s.place, settings.MaxWaiters)
	}
	config := backend.DeviceConfig{
		System: system, Place: s.place, Limit: s.memory.Limit(), Unit: s.memory.Unit(), Page: s.memory.Page(),
		Stacks: settings.Stacks || settings.Checks != nil, LeakError: settings.LeakError,
	}
	if memory, host := s.device.(devices.HostMemory); host {
		config.Host, config.Memory, config.Checks = true, memory, settings.Checks
	}
	if file, ok := s.device.(sharedfile.Memory); ok {
		config.File = file
	}
	a, root := shell.New(shell.Config{
		DeviceConfig: config, Kind: "device", Name: settings.Name, MaxWaiters: settings.MaxWaiters, Capacity: config.Limit, Granule: s.memory.Granule(),
		Leases: settings.Log == nil && settings.Build == nil, Resize: resize.Buffer,
	})
	d.Scope = a.Root()
	s.state, s.budget, s.post, s.firstLimit = root.State, &root.Budget, a.Post, config.Limit
	s.limits = limits{source: s, granted: map[*shell.Budget]int64{}}
	s.streams = stream.NewSet(s.device, stream.Hooks{Post: a.Post, Send: root.State.Send, Fail: d.fail})
	if err := fault.Shield(s.place, func() error {
		if failer, ok := s.device.(devices.Failer); ok {
			failer.OnFailure(d.fail)
		}
		return s.memory.Open(a.Post, root.State.Books.Checks)
	}); err != nil {
		return err
	}
	root.State.Books.Tenants = (*tenants)(s)
	if after := idleTime(s.device, settings.IdleAfter); after >= 0 {
		s.memory.ReleaseIdle(after, root.State.Timers.After)
	}
	if settings.Log != nil {
		s.log = newLog(s.place, settings.Log)
	}
	own := &ownMessages{source: s, subscriptions: map[wire.AskerKey]*subscription{}}
	own.server = wire.NewServer(a, root.State, own)
	if err := a.Start(s, own.server); err != nil {
		return err
	}
	return d.Do(func(root *shell.Budget) error {
		s.room.open(root.State)
		return nil
	})
}

// idleTime is negative for never. The kernel takes and gives pages quickly, and a GPU's driver does not.
func idleTime(d devices.Device, asked *time.Duration) time.Duration {
	switch kind := d.Info().Place.Kind; {
	case asked != nil:
		return *asked
	case kind == "host" || kind == "file" || kind == "disk":
		return 10 * time.Second
	}
	return -1
}

// Local gives the scope, through which the hot calls go directly.
func (d *Device) Local() *shell.Scope { return d.Scope }

// fail marks the device failed. It is for any goroutine.
func (d *Device) fail(err error) {
	if !errors.Is(err, core.ErrDevice) {
		err = fmt.Errorf("%w: %v: %v", core.ErrDevice, d.source.place, err) //nolint:errorlint // it must match nothing else
	}
	d.Fail(err)
}

func (s *source) statsOf(b *shell.Budget) core.Stats {
	if b.IsRoot() {
		return s.stats()
	}
	f := b.Figures()
	return core.Stats{Allocated: f.Used, PeakAllocated: f.Peak, Reserved: f.Used, PeakReserved: f.Peak, Limit: f.Limit, Buffers: f.Blocks, Waiters: f.Waiters}
}

func (s *source) resetPeak(b *shell.Budget) {
	b.ResetPeak()
	if b.IsRoot() {
		s.memory.ResetPeak()
		s.peakWithBusy = 0
	}
}

// Stats implements backend.Backend.
func (d *Device) Stats(ctx context.Context) (core.Stats, error) {
	return shell.Ask(ctx, d.Scope, d.source.statsOf)
}

// ResetPeak implements backend.Backend.
func (d *Device) ResetPeak(ctx context.Context) error {
	_, err := shell.Ask(ctx, d.Scope, func(b *shell.Budget) struct{} {
		d.source.resetPeak(b)
		return struct{}{}
	})
	return err
}

// OpenStream makes a stream around the native one that open gives.
func (d *Device) OpenStream(borrowed bool, open func(devices.Streamer) (devices.Stream, error)) (*stream.Stream, error) {
	streamer, ok := d.source.device.(devices.Streamer)
	if !ok {
		return nil, stream.Unsupported(d.source.place)
	}
	var s *stream.Stream
	err := d.Do(func(b *shell.Budget) error {
		if b.Refusal != nil {
			return b.Refusal
		}
		var err error
		s, err = d.source.streams.Add(borrowed, b.Serial)
		if err != nil {
			return err
		}
		if !b.IsRoot() && d.source.streams.IsFirstOf(b.Serial) {
			b.OnClosed(func(error) { d.source.streams.CloseOf(b.Serial) })
		}
		return nil
	})
	if err == nil {
		err = stream.Open(s, func() (devices.Stream, error) { return open(streamer) })
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}
