package pool_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

func TestCallersThatEachNeedTwoOfThreeAllFinish(t *testing.T) {
	for _, keep := range []int{0, 1, 3} {
		dev := leaktest.Device(t, devices.Host())
		p := SpawnPool(t, dev, pool.Config{Size: KiB, Keep: keep, Max: 3})
		var callers sync.WaitGroup
		for caller := range 32 {
			callers.Go(func() {
				for range 20 {
					ctx, cancel := context.WithCancel(Background)
					if caller%4 == 0 {
						go cancel()
					}
					both, err := p.RequestAll(ctx, 2)
					assert.True(t, len(both) == 2 || errors.Is(err, context.Canceled), err)
					runtime.Gosched()
					Free(t, both...)
					cancel()
				}
			})
		}
		callers.Wait()
		require.Zero(t, poolStats(t, p).InUse)
		require.ErrorIs(t, ErrorOf(p.RequestAll(Background, 4)), core.ErrTooLarge)
		require.ErrorIs(t, ErrorOf(p.RequestAll(Background, -1)), core.ErrInvalid)
		probe := NewProbe(dev.System())
		for _, h := range Ask[*messages.AllocatedAll](t, probe, p.PID(), &messages.RequestAll{Count: 3, Wait: Forever}).Handles {
			Free(t, Must(dev.Buffer(h)).In(t))
		}
	}
}

func TestSpawnHoldsNothingWhileItWaits(t *testing.T) {
	OnFakeClock(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		first := Alloc(t, dev, 8*MiB)
		spawned := Async(func() error { return ErrorOf(pool.Spawn(Background, dev, pool.Config{Size: 2 * MiB, Keep: 6})) })
		synctest.Wait()
		Free(t, Must(dev.Alloc(Background, 8*MiB)).In(t), first)
		require.NoError(t, Receive(t, spawned))
	})
}

func TestSpawnThatChunksCannotHoldDoesNotWaitForItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := leaktest.Device(t, devices.Heap(), actors.WithLimit(16*MiB))
		spawned := Async(func() error { return ErrorOf(pool.Spawn(Background, dev, pool.Config{Size: 3 * MiB, Keep: 5})) })
		require.NoError(t, Receive(t, spawned))
	})
}

// keepBusy has clients hold buffers of a pool for up to a millisecond each, until stop is called. The holds differ, so that the clock
// orders their ends, and not Go's scheduler.
func keepBusy(t *testing.T, p *pool.Pool, clients int) (stop func()) {
	ctx, cancel := context.WithCancel(Background)
	var running sync.WaitGroup
	for client := range clients {
		random := rand.New(rand.NewPCG(uint64(clients), uint64(client)))
		running.Go(func() {
			for b, err := p.Request(ctx); err == nil; b, err = p.Request(ctx) {
				time.Sleep(time.Millisecond - time.Duration(random.Int64N(int64(time.Millisecond/2))))
				Free(t, b)
			}
		})
	}
	Pass(10 * time.Millisecond)
	return func() {
		cancel()
		running.Wait()
	}
}

func TestBusyPoolGivesWayToAnOlderRequestAtTheDevice(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		defer keepBusy(t, SpawnPool(t, dev, pool.Config{Size: 2 * MiB, Max: 4}), 16)()
		f := SpawnPool(t, dev, pool.Config{Size: 2 * MiB, Max: 4}).RequestFuture(Background)
		Pass(20 * time.Millisecond)
		Free(t, Granted(t, f))
	})
}

func TestPoolWhoseMaxDoesNotFitSlowsNobody(t *testing.T) {
	OnFakeClock(t, 10*MiB, func(t *testing.T, dev *actors.Device) {
		defer keepBusy(t, SpawnPool(t, dev, pool.Config{Size: 4 * MiB, Keep: 2, Max: 3}), 8)()
		for range 300 {
			Free(t, Granted(t, dev.AllocFuture(Background, MiB)))
			Pass(time.Millisecond)
		}
	})
}

type failingHost struct {
	devices.Device
	devices.HostMemory
	fail func(error)
}

func (f *failingHost) OnFailure(fail func(error)) { f.fail = fail }

func TestReaderOfAnEmptyQueueIsCountedAndHearsOfAFailedDevice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		heap := devices.Heap()
		d := &failingHost{Device: heap, HostMemory: heap.(devices.HostMemory)}
		dev := leaktest.Device(t, d)
		q := Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{})).In(t)
		packet := Must(q.TryReserve(1)).In(t)
		reader := Async(func() error { return ErrorOf(q.Next(Background)) })
		synctest.Wait()
		stats := Ask[*messages.Stats](t, NewProbe(dev.System()), q.PID(), &messages.GetStats{}).GetQueue()
		require.True(t, proto.Equal(&messages.QueueStats{Writing: 1, Idle: 4, Waiters: 1}, stats), stats)

		d.fail(ErrInjected)
		synctest.Wait()
		require.False(t, IsDone(reader), "the reserved packet may yet be committed")
		require.NoError(t, packet.Release())
		require.ErrorIs(t, Receive(t, reader), core.ErrDevice)
	})
}

func TestAQueueBoundsItsWaitingWritersAndReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := Must(pool.SpawnQueue(Background, leaktest.Device(t, devices.Heap()), pool.QueueConfig{Keep: 1, Max: 1, MaxWaiters: 1})).In(t)
		Reserve(t, q, 1)
		ctx, cancel := context.WithCancel(Background)
		defer cancel()
		for _, wait := range []func() error{func() error { return ErrorOf(q.Reserve(ctx, 1)) }, func() error { return ErrorOf(q.Next(ctx)) }} {
			Async(wait)
			synctest.Wait()
			require.ErrorContains(t, wait(), "the most allowed")
		}
	})
}

func TestBusyPoolGivesWayToALowerLimit(t *testing.T) {
	OnFakeClock(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		defer keepBusy(t, SpawnPool(t, dev, pool.Config{Size: 2 * MiB, Keep: 1, Max: 8}), 16)()
		lowered := Async(func() error { return dev.SetLimit(t.Context(), 8*MiB) })
		Pass(20 * time.Millisecond)
		require.True(t, IsDone(lowered))
		require.EqualValues(t, 8*MiB, Stats(t, dev).Limit)
	})
}

func TestAStarvedWaiterOfAPoolStarvesNobodyElse(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		own := Share(t, dev, "", 0, 0)
		p := SpawnPool(t, own, pool.Config{Size: 2 * MiB, Max: 4})
		defer keepBusy(t, p, 16)()
		defer p.RequestFuture(Background, actors.Priority(-1)).Cancel()
		for _, asker := range []*actors.Device{own, Share(t, dev, "", 0, 0)} {
			Pass(time.Millisecond)
			f := asker.AllocFuture(Background, 2*MiB)
			Pass(20 * time.Millisecond)
			Free(t, Granted(t, f))
		}
	})
}

func TestSharesAreFairWhenBothUsePools(t *testing.T) {
	OnFakeClock(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		shares := []*actors.Device{Share(t, dev, "", 0, 0), Share(t, dev, "", 0, 0)}
		for i, clients := range []int{200, 20} {
			defer keepBusy(t, SpawnPool(t, shares[i], pool.Config{Size: MiB, Max: 16}), clients)()
		}
		for range 20 {
			Pass(time.Millisecond)
			require.InDelta(t, Stats(t, shares[0]).Allocated, Stats(t, shares[1]).Allocated, 2*MiB)
		}
	})
}

func TestGrowthHasThePriorityOfWhoWaitsNow(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		held, p := Alloc(t, dev, 2*MiB), SpawnPool(t, dev, pool.Config{Size: 2 * MiB, Max: 1})
		defer p.RequestFuture(Background).Cancel()
		defer dev.AllocFuture(Background, 2*MiB, actors.Priority(5)).Cancel()
		Pass(time.Second)
		urgent := p.RequestFuture(Background, actors.Priority(9))
		Pass(time.Second)
		Free(t, held)
		Pass(time.Second)
		Free(t, Granted(t, urgent))
	})
}

func TestAPoolThatItsClaimKeepsFromGrowingIsOutOfMemory(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		claim := Claim(t, dev, 2*MiB)
		p := SpawnPool(t, claim, pool.Config{Size: MiB, Keep: 1, Max: 2})
		defer Free(t, Alloc(t, claim, MiB), Request(t, p))
		require.ErrorIs(t, TryAndFree(p), core.ErrOutOfMemory)
	})
}

func TestARequestForMoreThanTheDeviceCanLendIsTooLarge(t *testing.T) {
	OnFakeClock(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		p := SpawnPool(t, dev, pool.Config{Size: 2 * MiB, Keep: 2, Max: 8})
		Share(t, dev, "", 8*MiB, 0)
		require.ErrorIs(t, ErrorOf(p.RequestAll(Background, 5)), core.ErrTooLarge)
		require.ErrorIs(t, ErrorOf(pool.Spawn(Background, dev, pool.Config{Size: 10 * MiB, Max: 1})), core.ErrTooLarge)
	})
}

func TestWaiterSaysWhetherMaxOrTheDeviceIsInItsWay(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		share := Share(t, dev, "tenant", 0, 4*MiB)
		for _, cfg := range []pool.Config{{Name: "full", Size: 2 * MiB, Keep: 1}, {Name: "growing", Size: 2 * MiB, Keep: 1, Max: 2}} {
			p := SpawnPool(t, share, cfg)
			defer Free(t, Request(t, p))
			defer p.RequestFuture(Background).Cancel()
		}
		Pass(time.Second)
		reasons := map[string]string{}
		for _, w := range Must(dev.Waiting(Background)).In(t) {
			reasons[w.Budget] = w.Reason
		}
		require.Equal(t, "full has lent 1 of its Max of 1 buffers, and 1 must come back", reasons["full"])
		require.Contains(t, reasons["tenant"], "tenant lacks 2097152 bytes")
		require.Equal(t, "growing has lent 1 of its 1 buffers, and waits to grow by 2097152 bytes; "+reasons["tenant"], reasons["growing"])
	})
}
