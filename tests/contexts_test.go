package tests

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

type callsWithContext map[string]func(context.Context)

// requireHarmlessPanics checks that each call panics on its caller's goroutine, and leaves the device as it was, and open.
func requireHarmlessPanics(t *testing.T, dev *actors.Device, calls callsWithContext) {
	before := Stats(t, dev)
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			require.Panics(t, func() { call(nil) })
			require.Equal(t, before, Stats(t, dev))
			Free(t, Alloc(t, dev, 0))
		})
	}
}

func TestANilContextPanicsBeforeADeviceDoesAnything(t *testing.T) {
	local := leaktest.Device(t, devices.Host(), actors.WithLimit(16*MiB))
	far := Must(actors.Connect(Background, local.System(), local.PID())).In(t)
	defer far.Close(Background)
	for name, dev := range map[string]*actors.Device{"device": local, "claim": Claim(t, local, 8*MiB), "connection": far} {
		t.Run(name, func(t *testing.T) {
			b := Alloc(t, dev, 2*KiB)
			requireHarmlessPanics(t, dev, callsWithContext{
				"Alloc":       func(ctx context.Context) { _, _ = dev.Alloc(ctx, KiB) },
				"AllocAll":    func(ctx context.Context) { _, _ = dev.AllocAll(ctx, []int{KiB}) },
				"AllocFuture": func(ctx context.Context) { dev.AllocFuture(ctx, KiB) },
				"Stats":       func(ctx context.Context) { _, _ = dev.Stats(ctx) },
				"Live":        func(ctx context.Context) { _, _ = dev.Live(ctx) },
				"Waiting":     func(ctx context.Context) { _, _ = dev.Waiting(ctx) },
				"ResetPeak":   func(ctx context.Context) { _ = dev.ResetPeak(ctx) },
				"Flush":       func(ctx context.Context) { _ = dev.Flush(ctx) },
				"SetLimit":    func(ctx context.Context) { _ = dev.SetLimit(ctx, 4*MiB) },
				"Close":       func(ctx context.Context) { _ = dev.Close(ctx) },
				"Resize":      func(ctx context.Context) { _, _ = b.Resize(ctx, KiB) },
				"Copy":        func(ctx context.Context) { _ = actors.Copy(ctx, b, b) },
				"Connect":     func(ctx context.Context) { _, _ = actors.Connect(ctx, local.System(), local.PID()) },
				"pool.Spawn":  func(ctx context.Context) { _, _ = pool.Spawn(ctx, dev, pool.Config{Size: KiB, Keep: 1}) },
				"SpawnQueue":  func(ctx context.Context) { _, _ = pool.SpawnQueue(ctx, dev, pool.QueueConfig{}) },
			})
			Free(t, b)
		})
	}
}

func TestANilContextPanicsBeforeWhatIsOnADeviceDoesAnything(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(16*MiB))
	p := SpawnPool(t, dev, pool.Config{Size: KiB, Keep: 1})
	q := Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{})).In(t)
	s, c := NewStream(t, dev), Must(cache.Spawn(dev, cache.Config{})).In(t)
	load := func(context.Context) (actors.Buffer, error) { return dev.TryAlloc(KiB) }
	items := []cache.Item{{Key: "k", Size: KiB, Fill: func(context.Context, actors.Buffer) error { return nil }}}
	requireHarmlessPanics(t, dev, callsWithContext{
		"Request":       func(ctx context.Context) { _, _ = p.Request(ctx) },
		"RequestAll":    func(ctx context.Context) { _, _ = p.RequestAll(ctx, 1) },
		"RequestFuture": func(ctx context.Context) { p.RequestFuture(ctx) },
		"Pool.Close":    func(ctx context.Context) { _ = p.Close(ctx) },
		"Reserve":       func(ctx context.Context) { _, _ = q.Reserve(ctx, 1) },
		"Next":          func(ctx context.Context) { _, _ = q.Next(ctx) },
		"Queue.Close":   func(ctx context.Context) { _ = q.Close(ctx) },
		"Stream.Close":  func(ctx context.Context) { _ = s.Close(ctx) },
		"Get":           func(ctx context.Context) { _, _ = c.Get(ctx, "k") },
		"Load":          func(ctx context.Context) { _, _ = c.Load(ctx, "k", load) },
		"Cache.Claim":   func(ctx context.Context) { _, _, _ = c.Claim(ctx, MiB, items) },
		"Cache.Close":   func(ctx context.Context) { _ = c.Close(ctx) },
	})
	require.NoError(t, TryAndFree(p))
	Finish(t, s)
	require.NoError(t, Must(q.TryReserve(1)).In(t).Release())
	Free(t, Must(c.Load(Background, "k", load)).In(t))
}
