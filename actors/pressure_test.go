package actors_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/arrowmem"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func TestACacheGivesWayAndNoMore(t *testing.T) {
	const size = 64 * MiB
	for name, ask := range map[string]func(*testing.T, *actors.Device){
		"a request": func(t *testing.T, dev *actors.Device) { Free(t, Must(dev.Alloc(Background, size)).In(t)) },
		"a claim": func(t *testing.T, dev *actors.Device) {
			Free(t, Must(Claim(t, dev, size).Alloc(Background, size)).In(t))
		},
		"a try that comes again": func(t *testing.T, dev *actors.Device) {
			require.ErrorIs(t, ErrorOf(dev.TryAlloc(size)), core.ErrOutOfMemory)
			Pass(100 * time.Millisecond)
			Free(t, Alloc(t, dev, size))
		},
		"a pool": func(t *testing.T, dev *actors.Device) {
			Free(t, Must(SpawnPool(t, dev, pool.Config{Size: size, Max: 1}).Request(Background)).In(t))
		},
		"Arrow": func(t *testing.T, dev *actors.Device) {
			arrow := Must(arrowmem.NewWaiting(Background, dev)).In(t)
			arrow.Free(arrow.Allocate(size))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dev := leaktest.Device(t, devices.Host(), actors.WithLimit(256*MiB), actors.WithChecks(nil))
				share := Share(t, dev, "cache", 0, 0)
				cache, done := NewCache(t, share), make(chan struct{})
				cache.Fill(share, MiB)
				refilled := Async(func() error {
					for ; !IsDone(done); time.Sleep(time.Millisecond) {
						cache.Fill(share, MiB)
					}
					return nil
				})
				ask(t, dev)
				close(done)
				<-refilled
				t.Log(float64(cache.Evicted.Load()) / size)
				require.InDelta(t, 1.1, float64(cache.Evicted.Load())/size, 0.1001)
			})
		})
	}
}

func TestAReclaimerIsCalledAgainWithoutSpinningAndMayPanic(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		held := Alloc(t, dev, 8*MiB)
		var calls atomic.Int64
		stop := dev.OnPressure(func(int64) {
			calls.Add(1)
			panic("a broken cache")
		})
		spare := dev.AllocFuture(Background, MiB, actors.IfSpare())
		Pass(time.Second)
		require.Zero(t, calls.Load())
		waiter := dev.AllocFuture(Background, 8*MiB)
		Pass(10 * time.Second)
		require.InDelta(t, 50, calls.Load(), 25)
		stop()
		before := calls.Load()
		Pass(10 * time.Second)
		require.Equal(t, before, calls.Load())
		Free(t, held)
		Free(t, Granted(t, waiter))
		Free(t, Granted(t, spare))
	})
}

func TestACacheKeepsItsMin(t *testing.T) {
	OnFakeClock(t, 32*MiB, func(t *testing.T, dev *actors.Device) {
		held, share := Alloc(t, dev, 8*MiB), Share(t, dev, "", 16*MiB, 0)
		NewCache(t, share).Fill(share, 2*MiB)
		waiter := dev.AllocFuture(Background, 16*MiB)
		Pass(time.Minute)
		require.EqualValues(t, 16*MiB, Stats(t, share).Allocated)
		Free(t, held)
		Free(t, Granted(t, waiter))
	})
}

func TestACacheWithinAMinGivesWayToItsOwnShareWhoeverElseWaits(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		own := Share(t, dev, "", 16*MiB, 0)
		defer Free(t, Alloc(t, dev, 48*MiB))
		NewCache(t, own).Fill(own, 2*MiB)
		defer Share(t, dev, "", 0, 0).AllocFuture(Background, 8*MiB).Cancel()
		Pass(time.Second)
		f := own.AllocFuture(Background, 4*MiB)
		Pass(time.Second)
		Free(t, Granted(t, f))
	})
}

func TestWaitersAtTheirSharesMaxHideNoShortageOfTheDevice(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		share := Share(t, dev, "", 0, 40*MiB)
		defer Free(t, Alloc(t, share, 20*MiB))
		NewCache(t, dev).Fill(dev, 2*MiB)
		defer share.AllocFuture(Background, 30*MiB).Cancel()
		defer Claim(t, share, 25*MiB).AllocFuture(Background, KiB).Cancel()
		f := share.AllocFuture(Background, 8*MiB)
		Pass(time.Second)
		Free(t, Granted(t, f))
	})
}
