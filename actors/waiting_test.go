package actors_test

import (
	"context"
	"fmt"
	"sync"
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

func TestHigherPriorityIsServedFirstAndWaitingListsByAge(t *testing.T) {
	OnFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		held, began := Alloc(t, dev, 4*MiB), time.Now()
		var futures []*actors.Future
		for _, priority := range []int{-1, 0, 5, 0} {
			futures = append(futures, dev.AllocFuture(Background, 3*MiB, actors.Priority(priority), actors.Tagged("job")))
			Pass(time.Second)
		}
		waiting := Must(dev.Waiting(Background)).In(t)
		require.Len(t, waiting, 4)
		require.Contains(t, waiting[2].Stack, t.Name())
		require.Equal(t, actors.Waiter{
			Size: 3 * MiB, Tag: "job", Stack: waiting[2].Stack, Budget: dev.PID().Id, Priority: 5, Since: began.Add(2 * time.Second),
			Reason: dev.PID().Id + " lacks 3145728 bytes: of its limit of 4194304, 4194304 are lent",
		}, waiting[2])
		for _, next := range []int{2, 1, 3, 0} {
			Free(t, held)
			held = Granted(t, futures[next])
		}
		Free(t, held)
	})
}

func TestWaiterThatLastingBlocksKeepOutHoldsUpNobody(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		held, hopeless := Alloc(t, dev, 32*MiB), dev.AllocFuture(Background, 48*MiB)
		Free(t, Granted(t, dev.AllocFuture(Background, KiB)))
		medium := dev.AllocFuture(Background, 16*MiB)
		require.False(t, IsDone(medium.Done()), "there is a drain at first")
		Pass(100 * time.Millisecond)
		Free(t, Granted(t, medium))
		Pass(time.Hour)
		Free(t, Granted(t, dev.AllocFuture(Background, 32*MiB)), held)
		Free(t, Granted(t, hopeless))
	})
}

func TestEndedWaitTellsAWedgedDeviceFromABusyOne(t *testing.T) {
	OnFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		large, small := Alloc(t, dev, 3*MiB), Alloc(t, dev, 1)
		first, second := dev.AllocFuture(Background, 2*MiB), dev.AllocFuture(Background, 3*MiB)
		Pass(time.Second)
		Free(t, small)
		Pass(2 * time.Second)
		first.Cancel()
		require.ErrorContains(t, ErrorOf(first.Result()), "2 waiting for 5242880 bytes, and nothing was freed in the last 2s")
		second.Cancel()
		Free(t, large)
	})
}

// BenchmarkAmongWaiters shows that the cost of a call does not grow with the waiters, however much they differ.
func BenchmarkAmongWaiters(b *testing.B) {
	for _, call := range []string{"Free", "Cancel"} {
		for _, waiters := range []int{100, 100_000} {
			b.Run(fmt.Sprintf("call=%s/waiters=%d", call, waiters), func(b *testing.B) {
				dev := PlainDevice(b, devices.Host(), actors.WithLimit(64*MiB))
				held := Alloc(b, dev, 32*MiB)
				park := func(i int) *actors.Future {
					return dev.AllocFuture(Background, 33*MiB+i, actors.AlignedTo(1<<(i%20)), actors.Priority(i%7))
				}
				futures := make([]*actors.Future, waiters)
				for i := range futures {
					futures[i] = park(i)
				}
				for i := 0; b.Loop(); i = (i + 1) % waiters {
					if call == "Cancel" {
						futures[i].Cancel()
						futures[i] = park(i)
					} else if buffer, err := dev.TryAlloc(KiB); err != nil || buffer.Free() != nil {
						b.Fatal(err)
					}
				}
				for _, f := range futures {
					f.Cancel()
				}
				Free(b, held)
			})
		}
	}
}

// Small holders overlap, so that the device is never empty by itself. The large request is served only if they are held back for it.
func TestALargeRequestIsNotStarvedBySmallOnes(t *testing.T) {
	for _, hold := range []time.Duration{10 * time.Millisecond, time.Second, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			dev := leaktest.Device(t, devices.Sim(32*MiB))
			ctx, stop := context.WithCancel(Background)
			var clients sync.WaitGroup
			defer clients.Wait()
			defer stop()
			for range 16 {
				clients.Go(func() {
					for b, err := dev.Alloc(ctx, 2*MiB); err == nil; b, err = dev.Alloc(ctx, 2*MiB) {
						time.Sleep(hold)
						Free(t, b)
					}
				})
				time.Sleep(hold / 16)
			}
			patient, cancel := context.WithTimeout(ctx, 10*hold)
			defer cancel()
			Free(t, Must(dev.Alloc(patient, 24*MiB)).In(t))
		})
	}
}
