package actors_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

func TestAllocAllGivesEachSizeWithItsOptions(t *testing.T) {
	OnEachSpawned(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		dirty := Alloc(t, dev, 4*MiB)
		Write(t, dirty, Pattern(1, 4*MiB))
		Free(t, dirty)
		sizes := []int{MiB, 0, 3}
		all := Must(dev.AllocAll(Background, sizes, actors.Zeroed(), actors.AlignedTo(8192))).In(t)
		for i, b := range all {
			require.Equal(t, sizes[i], bytes.Count(Contents(t, b), []byte{0}))
			require.Zero(t, Must(b.Addr()).In(t)%8192)
		}
		Free(t, all...)
		require.Empty(t, Must(dev.AllocAll(Background, nil)).In(t))
		require.ErrorIs(t, ErrorOf(dev.AllocAll(Background, []int{1, -1})), core.ErrInvalid)
		require.ErrorIs(t, ErrorOf(dev.AllocAll(Background, []int{9 * MiB, 9 * MiB})), core.ErrTooLarge)
		require.ErrorIs(t, ErrorOf(dev.AllocAll(Background, []int{math.MaxInt, math.MaxInt, 2})), core.ErrTooLarge)
		require.ErrorIs(t, ErrorOf(dev.AllocAll(Background, make([]int, 1<<16+1))), core.ErrTooLarge)
		require.Zero(t, Stats(t, dev).Allocated)
	})
}

func TestCallersThatEachNeedThreeBuffersAllFinish(t *testing.T) {
	OnEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		var callers sync.WaitGroup
		for caller := range 32 {
			callers.Go(func() {
				for round := range 10 {
					ctx, cancel := context.WithCancel(Background)
					if caller%4 == 0 {
						go cancel()
					}
					all, err := dev.AllocAll(ctx, []int{MiB, 2*MiB - round, MiB + caller})
					assert.True(t, err == nil || errors.Is(err, context.Canceled), err)
					runtime.Gosched()
					Free(t, all...)
					cancel()
				}
			})
		}
		callers.Wait()
		require.Zero(t, Stats(t, dev).Allocated)
	})
}

func TestAllocAllHoldsNothingWhileItWaits(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		held, p := Alloc(t, dev, 4*MiB), NewProbe(dev.System())
		p.Send(dev.PID(), &messages.AllocAll{Id: 1, Sizes: []int64{2 * MiB, 2 * MiB, 2 * MiB}, Wait: Forever})
		Pass(time.Second)
		require.EqualValues(t, 4*MiB, Stats(t, dev).PeakAllocated)
		Free(t, Alloc(t, dev, 4*MiB), held)
		for _, h := range Expect[*messages.AllocatedAll](t, p, 1).Handles {
			Free(t, Must(dev.Buffer(h)).In(t))
		}
	})
}

func TestAllocAllThatFailsAtAnyDriverCallLeavesNothing(t *testing.T) {
	for failing, done := 1, false; !done; failing++ {
		var calls atomic.Int32
		dev := PlainDevice(t, &Hooked{Device: devices.Sim(GiB), Before: func(method string) error {
			if (method == "Alloc" || method == "WriteAt") && int(calls.Add(1)) == failing {
				return ErrInjected
			}
			return nil
		}})
		all, err := dev.AllocAll(Background, []int{4 * MiB, 4 * MiB, 1}, actors.Zeroed())
		done = int(calls.Load()) < failing
		require.Equal(t, done, err == nil, err)
		Free(t, all...)
		require.Zero(t, Stats(t, dev).Buffers)
	}
}
