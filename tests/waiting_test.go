package tests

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
)

// These tests run on synctest's clock, which moves only when the test says so.
func onFakeClock(t *testing.T, limit int64, test func(*testing.T, *actors.Device), opts ...actors.Option) {
	synctest.Test(t, func(t *testing.T) { test(t, leaktest.Device(t, devices.Sim(limit), opts...)) })
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func granted(t *testing.T, f *actors.Future) actors.Buffer {
	t.Helper()
	require.True(t, isDone(f.Done()), "the request still waits")
	return must(f.Result()).in(t)
}

func TestWaitersAreServedOldestFirst(t *testing.T) {
	onFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		held := alloc(t, dev, 4*MiB)
		var line []*actors.Future
		for i := range 10 {
			line = append(line, dev.AllocFuture(background, 4*MiB-i))
		}
		pass(time.Second)
		for i, f := range line {
			require.Equal(t, len(line)-i, stats(t, dev).Waiters)
			free(t, held)
			held = granted(t, f)
		}
		free(t, held)
	})
}

func TestCancellingTheOldestServesTheNext(t *testing.T) {
	onFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		held := alloc(t, dev, 2*MiB)
		large, small := dev.AllocFuture(background, 4*MiB), dev.AllocFuture(background, MiB)
		require.False(t, isDone(small.Done()))
		large.Cancel()
		require.ErrorIs(t, errorOf(large.Result()), context.Canceled)
		free(t, held, granted(t, small))
	})
}

func TestWithPassAfterBoundsHowLongADrainHoldsARequest(t *testing.T) {
	onFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		held := alloc(t, dev, 4*MiB)
		large := dev.AllocFuture(background, 8*MiB)
		first := dev.AllocFuture(background, 2*MiB)
		pass(10 * time.Millisecond)
		second := dev.AllocFuture(background, MiB)
		free(t, alloc(t, dev, MiB))

		pass(9 * time.Millisecond)
		require.Equal(t, 3, stats(t, dev).Waiters)
		pass(time.Millisecond)
		b := granted(t, first)
		require.False(t, isDone(second.Done()))
		pass(10 * time.Millisecond)
		free(t, granted(t, second), b, held)
		free(t, granted(t, large))
	}, actors.WithPassAfter(20*time.Millisecond))
}

func TestWaitEndsWithItsContext(t *testing.T) {
	onFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		require.ErrorIs(t, errorOf(dev.Alloc(ended(), 1)), context.Canceled)
		require.ErrorIs(t, errorOf(dev.AllocFuture(ended(), 1).Result()), context.Canceled)
		require.Zero(t, stats(t, dev).PeakAllocated)

		held := alloc(t, dev, 2*MiB)
		ctx, cancel := context.WithTimeout(background, time.Minute)
		defer cancel()
		f := dev.AllocFuture(ctx, 1)
		for _, err := range []error{errorOf(dev.Alloc(ctx, 1)), errorOf(f.Result())} {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorIs(t, err, core.ErrOutOfMemory)
		}
		require.Zero(t, stats(t, dev).Waiters)
		free(t, held)
	})
}

func TestCancelFreesOnlyAGrantThatWasNotCollected(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	dropped, kept := dev.AllocFuture(background, 1), dev.AllocFuture(background, 2)
	b := granted(t, kept)
	for range 2 {
		dropped.Cancel()
		kept.Cancel()
		require.ErrorIs(t, errorOf(dropped.Result()), context.Canceled)
		require.Equal(t, b, granted(t, kept))
		require.EqualValues(t, 2, stats(t, dev).Allocated)
	}
	free(t, b)
}

func TestTooManyWaitersAreRefusedAndCloseFailsTheRest(t *testing.T) {
	onFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		held := alloc(t, dev, 2*MiB)
		f := dev.AllocFuture(background, 1)
		blocked := async(func() error { return errorOf(dev.Alloc(background, 1)) })
		synctest.Wait()
		require.ErrorIs(t, errorOf(dev.Alloc(background, 1)), core.ErrOutOfMemory)

		closed := async(func() error { return dev.Close(background) })
		require.ErrorIs(t, errorOf(f.Result()), core.ErrClosed)
		require.ErrorIs(t, receive(t, blocked), core.ErrClosed)
		pass(time.Hour)
		require.False(t, isDone(closed))
		free(t, held)
		require.NoError(t, receive(t, closed))
	}, actors.WithMaxWaiters(2))
}

func TestRequestFailsWhenNothingCouldBeFreed(t *testing.T) {
	onFakeClock(t, GiB, func(t *testing.T, dev *actors.Device) {
		require.ErrorIs(t, errorOf(dev.Alloc(background, 2*MiB)), core.ErrOutOfMemory)
		held := alloc(t, dev, 1)
		f := dev.AllocFuture(background, 2*MiB)
		free(t, held)
		require.ErrorIs(t, errorOf(f.Result()), core.ErrOutOfMemory)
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
		for _, d := range []devices.Device{hookPager(devices.Sim(GiB), hook), &hooked{Device: devices.Sim(GiB), before: hook}} {
			dev := leaktest.Device(t, d)
			full.Store(true)
			require.ErrorIs(t, errorOf(dev.TryAlloc(1)), core.ErrOutOfMemory)
			f := dev.AllocFuture(background, 1)
			pass(time.Second)
			require.False(t, isDone(f.Done()))
			full.Store(false)
			pass(time.Second)
			free(t, granted(t, f))
		}
	})
}

func TestFreeThatWaitsForTheGPUHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		freeing := newBarrier("Free")
		dev := leaktest.Device(t, &hooked{Device: devices.Sim(84 * MiB), before: freeing.hook, freeWaits: true})
		small := alloc(t, dev, 1)
		free(t, alloc(t, dev, 60*MiB))
		f := dev.AllocFuture(background, 70*MiB)
		receive(t, freeing.reached)
		flushed := async(func() error { return dev.Flush(background) })

		free(t, alloc(t, dev, 1))
		require.ErrorIs(t, errorOf(dev.TryAlloc(70*MiB)), core.ErrOutOfMemory)
		require.EqualValues(t, 64*MiB, stats(t, dev).Reserved)
		require.False(t, isDone(flushed))

		freeing.open()
		require.NoError(t, receive(t, flushed))
		free(t, must(f.Result()).in(t))
		free(t, alloc(t, dev, 80*MiB), small)
	})
}
