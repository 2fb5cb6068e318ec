package testkit

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

func OnEachSpawned(t *testing.T, limit int64, test func(*testing.T, *actors.Device)) {
	OnEach(t, EveryDevice, func(t *testing.T, d devices.Device) { test(t, leaktest.Device(t, d, actors.WithLimit(limit))) })
}

// PlainDevice spawns a device without stacks or checks, which must be able to close when the test ends.
func PlainDevice(t testing.TB, d devices.Device, opts ...actors.Option) *actors.Device {
	dev := Must(actors.SpawnDevice(nil, d, opts...)).In(t)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(Background, Patience)
		defer cancel()
		if t.Failed() { // it has stopped early, and will never free what it holds
			cancel()
		}
		assert.NoError(t, dev.Close(ctx))
	})
	return dev
}

// OnFakeClock runs a test on synctest's clock, which moves only when the test says so.
func OnFakeClock(t *testing.T, limit int64, test func(*testing.T, *actors.Device), opts ...actors.Option) {
	synctest.Test(t, func(t *testing.T) { test(t, leaktest.Device(t, devices.Sim(limit), opts...)) })
}

func Alloc(t testing.TB, dev *actors.Device, size int, opts ...actors.AllocOption) actors.Buffer {
	t.Helper()
	return Must(dev.TryAlloc(size, opts...)).In(t)
}

func Free(t testing.TB, buffers ...actors.Buffer) {
	t.Helper()
	for _, b := range buffers {
		require.NoError(t, b.Free())
	}
}

func Stats(t testing.TB, dev *actors.Device) core.Stats {
	t.Helper()
	return Must(dev.Stats(Background)).In(t)
}

func AwaitWaiters(t testing.TB, dev *actors.Device, n int) {
	t.Helper()
	Eventually(t, "the right number of waiters", func() bool { return Stats(t, dev).Waiters == n })
}

func AwaitEmpty(t testing.TB, dev *actors.Device) {
	t.Helper()
	Eventually(t, "no buffers", func() bool { return Stats(t, dev).Buffers == 0 })
}

// SetLimitUntilItWaits gives what SetLimit returns if its deadline passes while it waits for memory.
func SetLimitUntilItWaits(dev *actors.Device, limit int64) error {
	ctx, expire := Expiring()
	defer expire()
	stop := dev.OnPressure(func(int64) { expire() })
	defer stop()
	return dev.SetLimit(ctx, limit)
}

func Granted(t *testing.T, f *actors.Future) actors.Buffer {
	t.Helper()
	require.True(t, IsDone(f.Done()), "the request still waits")
	return Must(f.Result()).In(t)
}

func Write(t testing.TB, b actors.Buffer, p []byte) {
	t.Helper()
	require.Equal(t, len(p), Must(b.WriteAt(p, 0)).In(t))
}

func Contents(t testing.TB, b actors.Buffer) []byte {
	t.Helper()
	p := make([]byte, b.Size())
	require.Equal(t, len(p), Must(b.ReadAt(p, 0)).In(t))
	return p
}

func RequireUnusable(t *testing.T, b actors.Buffer, want error) {
	t.Helper()
	require.False(t, b.HasMemory())
	for i, err := range []error{
		ErrorOf(b.Bytes()), ErrorOf(b.Addr()), ErrorOf(b.Slice(0, 0)), ErrorOf(b.Retain()), ErrorOf(b.Give(nil)),
		ErrorOf(b.ReadAt(make([]byte, 1), 0)), ErrorOf(b.WriteAt(make([]byte, 1), 0)), ErrorOf(actors.View[int8](b)),
		actors.Copy(Background, b, b), b.Free(),
	} {
		require.ErrorIs(t, err, want, "call %d", i)
	}
}

// RaceCancelAgainstGrant frees the only buffer while its waiter gives up, in each of the ways that it can.
func RaceCancelAgainstGrant(t *testing.T, take func(context.Context) (actors.Buffer, error), future func(context.Context) *actors.Future) {
	for round := range 600 {
		held := Must(take(Background)).In(t)
		ctx, cancel := context.WithCancel(Background)
		giveUp, result := cancel, func() (actors.Buffer, error) { return take(ctx) }
		if round%3 > 0 {
			f := future(ctx)
			if result = f.Result; round%3 == 1 {
				giveUp = f.Cancel
			}
		}
		var race sync.WaitGroup
		race.Go(func() {
			if b, err := result(); err == nil {
				Free(t, b)
			} else {
				assert.ErrorIs(t, err, context.Canceled)
			}
		})
		race.Go(func() { Free(t, held) })
		race.Go(giveUp)
		race.Wait()
		cancel()
	}
}

func NewStream(t testing.TB, dev *actors.Device) *actors.Stream {
	t.Helper()
	return Must(dev.NewStream()).In(t)
}

func Finish(t testing.TB, s *actors.Stream) {
	t.Helper()
	fence := Must(s.Fence()).In(t)
	Receive(t, fence.Done())
	require.NoError(t, fence.Err())
}

// Stall holds a stream of a Sim, with work that names some buffers, until the function that it gives is called.
func Stall(t testing.TB, s *actors.Stream, uses ...actors.Buffer) (release func()) {
	open := make(chan struct{})
	require.NoError(t, s.Run(func(native uintptr) error { return devices.SimLaunch(native, func() { <-open }) }, uses...))
	release = sync.OnceFunc(func() { close(open) })
	t.Cleanup(release)
	return release
}

func Nothing(uintptr) error { return nil }

func Share(t testing.TB, dev *actors.Device, name string, least, most int64) *actors.Device {
	t.Helper()
	return Must(dev.Share(actors.ShareConfig{Name: name, Min: least, Max: most})).In(t)
}

func Claim(t testing.TB, dev *actors.Device, most int64, opts ...actors.AllocOption) *actors.Device {
	t.Helper()
	return Must(dev.Claim(most, opts...)).In(t)
}
