package device_test

import (
	"fmt"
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

func TestOutOfMemoryGivesTheNumbers(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB), actors.WithLimit(9*MiB))
	held := []actors.Buffer{Alloc(t, dev, MiB, actors.Tagged("small\n")), Alloc(t, dev, 4*MiB, actors.Tagged("weights"))}
	require.EqualError(t, ErrorOf(dev.TryAlloc(4*MiB)), fmt.Sprintf(
		`allot: out of memory: sim:0: %d bytes asked; %d allocated, %d reserved, limit %d; largest tags: "weights" %d, "small\n" %d`,
		4*MiB, 5*MiB, 6*MiB, 8*MiB, 4*MiB, MiB))
	Free(t, held...)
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

func TestPasserThatTheDriverRefusedIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var full atomic.Bool
		dev := leaktest.Device(t, HookPager(devices.Sim(8*MiB), func(method string) error {
			if full.Load() && method == "Commit" {
				return core.ErrOutOfMemory
			}
			return nil
		}))
		held, large := Alloc(t, dev, 2*MiB), dev.AllocFuture(Background, 8*MiB)
		full.Store(true)
		small := dev.AllocFuture(Background, 2*MiB)
		Pass(time.Second)
		full.Store(false)
		Pass(time.Second)
		Free(t, Granted(t, small), held)
		Free(t, Granted(t, large))
	})
}
