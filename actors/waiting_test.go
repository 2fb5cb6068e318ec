package actors_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestWaitersAreServedOldestFirst(t *testing.T) {
	OnFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		held := Alloc(t, dev, 4*MiB)
		var line []*actors.Future
		for i := range 10 {
			line = append(line, dev.AllocFuture(Background, 4*MiB-i))
		}
		Pass(time.Second)
		for i, f := range line {
			require.Equal(t, len(line)-i, Stats(t, dev).Waiters)
			Free(t, held)
			held = Granted(t, f)
		}
		Free(t, held)
	})
}

func TestCancellingTheOldestServesTheNext(t *testing.T) {
	OnFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		held := Alloc(t, dev, 2*MiB)
		large, small := dev.AllocFuture(Background, 4*MiB), dev.AllocFuture(Background, MiB)
		require.False(t, IsDone(small.Done()))
		large.Cancel()
		require.ErrorIs(t, ErrorOf(large.Result()), context.Canceled)
		Free(t, held, Granted(t, small))
	})
}

func TestWithPassAfterBoundsHowLongADrainHoldsARequest(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		held := Alloc(t, dev, 4*MiB)
		large := dev.AllocFuture(Background, 8*MiB)
		first := dev.AllocFuture(Background, 2*MiB)
		Pass(10 * time.Millisecond)
		second := dev.AllocFuture(Background, MiB)
		Free(t, Alloc(t, dev, MiB))

		Pass(9 * time.Millisecond)
		require.Equal(t, 3, Stats(t, dev).Waiters)
		Pass(time.Millisecond)
		b := Granted(t, first)
		require.False(t, IsDone(second.Done()))
		Pass(10 * time.Millisecond)
		Free(t, Granted(t, second), b, held)
		Free(t, Granted(t, large))
	}, actors.WithPassAfter(20*time.Millisecond))
}

func TestWaitEndsWithItsContext(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		require.ErrorIs(t, ErrorOf(dev.Alloc(Ended(), 1)), context.Canceled)
		require.ErrorIs(t, ErrorOf(dev.AllocFuture(Ended(), 1).Result()), context.Canceled)
		require.Zero(t, Stats(t, dev).PeakAllocated)

		held := Alloc(t, dev, 2*MiB)
		ctx, cancel := context.WithTimeout(Background, time.Minute)
		defer cancel()
		f := dev.AllocFuture(ctx, 1)
		for _, err := range []error{ErrorOf(dev.Alloc(ctx, 1)), ErrorOf(f.Result())} {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorIs(t, err, core.ErrOutOfMemory)
		}
		require.Zero(t, Stats(t, dev).Waiters)
		Free(t, held)
	})
}

func TestCancelFreesOnlyAGrantThatWasNotCollected(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	dropped, kept := dev.AllocFuture(Background, 1), dev.AllocFuture(Background, 2)
	b := Granted(t, kept)
	for range 2 {
		dropped.Cancel()
		kept.Cancel()
		require.ErrorIs(t, ErrorOf(dropped.Result()), context.Canceled)
		require.Equal(t, b, Granted(t, kept))
		require.EqualValues(t, 2, Stats(t, dev).Allocated)
	}
	Free(t, b)
}

func TestTooManyWaitersAreRefusedAndCloseFailsTheRest(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		held := Alloc(t, dev, 2*MiB)
		f := dev.AllocFuture(Background, 1)
		blocked := Async(func() error { return ErrorOf(dev.Alloc(Background, 1)) })
		synctest.Wait()
		require.ErrorIs(t, ErrorOf(dev.Alloc(Background, 1)), core.ErrOutOfMemory)

		closed := Async(func() error { return dev.Close(Background) })
		require.ErrorIs(t, ErrorOf(f.Result()), core.ErrClosed)
		require.ErrorIs(t, Receive(t, blocked), core.ErrClosed)
		Pass(time.Hour)
		require.False(t, IsDone(closed))
		Free(t, held)
		require.NoError(t, Receive(t, closed))
	}, actors.WithMaxWaiters(2))
}

func TestRequestFailsWhenNothingCouldBeFreed(t *testing.T) {
	OnFakeClock(t, GiB, func(t *testing.T, dev *actors.Device) {
		require.ErrorIs(t, ErrorOf(dev.Alloc(Background, 2*MiB)), core.ErrOutOfMemory)
		held := Alloc(t, dev, 1)
		f := dev.AllocFuture(Background, 2*MiB)
		Free(t, held)
		require.ErrorIs(t, ErrorOf(f.Result()), core.ErrOutOfMemory)
	}, actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
		region, err := raw.Alloc(MiB)
		return core.NewBestFit(region), err
	}))
}

func TestDriverRefusalIsRetriedOnATimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var full atomic.Bool
		hook := func(method string) error {
			if full.Load() && (method == "Commit" || method == "Alloc") {
				return core.ErrOutOfMemory
			}
			return nil
		}
		for _, d := range []devices.Device{HookPager(devices.Sim(GiB), hook), &Hooked{Device: devices.Sim(GiB), Before: hook}} {
			dev := leaktest.Device(t, d)
			full.Store(true)
			require.ErrorIs(t, ErrorOf(dev.TryAlloc(1)), core.ErrOutOfMemory)
			f := dev.AllocFuture(Background, 1)
			Pass(time.Second)
			require.False(t, IsDone(f.Done()))
			full.Store(false)
			Pass(time.Second)
			Free(t, Granted(t, f))
		}
	})
}

func TestFreeThatWaitsForTheGPUHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		freeing := NewBarrier("Free")
		dev := leaktest.Device(t, &Hooked{Device: devices.Sim(84 * MiB), Before: freeing.Hook, FreeWaits: true})
		small := Alloc(t, dev, 1)
		Free(t, Alloc(t, dev, 60*MiB))
		f := dev.AllocFuture(Background, 70*MiB)
		Receive(t, freeing.Reached)
		flushed := Async(func() error { return dev.Flush(Background) })

		Free(t, Alloc(t, dev, 1))
		require.ErrorIs(t, ErrorOf(dev.TryAlloc(70*MiB)), core.ErrOutOfMemory)
		require.EqualValues(t, 64*MiB, Stats(t, dev).Reserved)
		require.False(t, IsDone(flushed))

		freeing.Open()
		require.NoError(t, Receive(t, flushed))
		Free(t, Must(f.Result()).In(t))
		Free(t, Alloc(t, dev, 80*MiB), small)
	})
}
