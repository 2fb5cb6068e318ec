package actors_test

import (
	"bytes"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// fill takes buffers until one is refused.
func fill(dev *actors.Device, size int, opts ...actors.AllocOption) (held []actors.Buffer) {
	for b, err := dev.TryAlloc(size, opts...); err == nil; b, err = dev.TryAlloc(size, opts...) {
		held = append(held, b)
	}
	return held
}

func TestAShareKeepsAtMostTwiceItsMaxAndFourPages(t *testing.T) {
	OnFakeClock(t, GiB, func(t *testing.T, dev *actors.Device) {
		held := fill(Share(t, dev, "", 0, 8*MiB), KiB, actors.Growable(4*MiB))
		require.Len(t, held, (2*8+4*2)/2)
		Free(t, held...)
	})
}

func TestOutsidersLeaveWhatAWastefulClaimWillNeed(t *testing.T) {
	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(4*MiB))
	claim := Claim(t, dev, 512*KiB, actors.AlignedTo(4*KiB))
	first := Alloc(t, claim, KiB)
	outside, rest := fill(dev, 4*KiB), fill(claim, KiB)
	require.Len(t, rest, 511)
	require.Greater(t, len(outside), 500)
	Free(t, append(append(outside, rest...), first)...)
}

func TestOneOddBufferInAClaimKeepsLittleFromOutsiders(t *testing.T) {
	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(256*MiB))
	header := Alloc(t, Claim(t, dev, 64*MiB), 100, actors.AlignedTo(4*KiB))
	Free(t, Alloc(t, dev, 120*MiB), header)
}

func TestOfStuckClaimsTheOneThatTurnedWastefulFails(t *testing.T) {
	OnFakeClock(t, 32*MiB, func(t *testing.T, dev *actors.Device) {
		turns, steady := Claim(t, dev, 14*MiB), Claim(t, dev, 28*MiB)
		held := []actors.Buffer{Alloc(t, turns, 12*MiB), Alloc(t, steady, 14*MiB)}
		waiting := steady.AllocFuture(Background, 14*MiB)
		for {
			b, err := turns.Alloc(Background, KiB, actors.Growable(4*MiB))
			if err != nil {
				require.ErrorContains(t, err, "more pages than was forecast")
				break
			}
			held = append(held, b)
		}
		require.False(t, IsDone(waiting.Done()))
		Free(t, held...)
		Free(t, Granted(t, waiting))
	})
}

func TestABufferGrowsToItsClaimsMostWhereverItsNeighbourLies(t *testing.T) {
	for name, opts := range map[string][]actors.Option{"plain": nil, "checked": {actors.WithChecks(func(err error) { t.Error(err) })}} {
		OnEach(t, []DeviceMaker{OnHost, OnSim, OnFile}, func(t *testing.T, d devices.Device) {
			dev := PlainDevice(t, d, append(opts, actors.WithLimit(32*MiB))...) // too little for both sizes
			want := Pattern(1, 14*MiB)
			b := Alloc(t, Claim(t, dev, 26*MiB), len(want))
			neighbour := Alloc(t, dev, MiB)
			Write(t, b, want)
			b = Must(b.Resize(Background, 26*MiB)).In(t)
			require.True(t, bytes.Equal(append(want, make([]byte, 12*MiB)...), Contents(t, b)), name)
			require.EqualValues(t, 27*MiB, Stats(t, dev).Allocated)
			Free(t, b, neighbour)
		})
	}
}

func TestAMoveThatCannotBeMadeSafeFailsAtOnce(t *testing.T) {
	dev := leaktest.Device(t, devices.Heap(), actors.WithLimit(32*MiB))
	b := Alloc(t, Claim(t, dev, 26*MiB), 14*MiB)
	require.ErrorIs(t, ErrorOf(b.Resize(Background, 26*MiB)), core.ErrOutOfMemory)
	Free(t, b)
}

func TestABegunClaimGoesBeforeTheNewOnesOfAnotherShare(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		large, busy := Claim(t, Share(t, dev, "", 0, 0), 56*MiB), Share(t, dev, "", 0, 0)
		begun, running := Alloc(t, large, 8*MiB), Alloc(t, Claim(t, busy, 40*MiB), 12*MiB)
		more := large.AllocFuture(Background, 48*MiB)
		late := Claim(t, busy, 4*MiB).AllocFuture(Background, 2*MiB)
		Pass(time.Second)
		require.False(t, IsDone(late.Done()))
		Free(t, running)
		Free(t, Granted(t, more), begun)
		Free(t, Granted(t, late))
	})
}

func TestAMinThatWouldFailABegunClaimIsRefused(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		claim := Claim(t, dev, 48*MiB)
		Free(t, Alloc(t, claim, 8*MiB))
		require.ErrorContains(t, ErrorOf(dev.Share(actors.ShareConfig{Min: 32 * MiB})), "which has begun")
		require.NoError(t, claim.Close(Background))
		Share(t, dev, "", 32*MiB, 0)
	})
}

func TestWaitersAreBoundedForEachShare(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		flooded, other := Share(t, dev, "", 0, 2*MiB), Share(t, dev, "", 0, 2*MiB)
		held := []actors.Buffer{Alloc(t, flooded, 2*MiB), Alloc(t, other, 2*MiB)}
		first := flooded.AllocFuture(Background, MiB)
		require.ErrorContains(t, ErrorOf(flooded.Alloc(Background, MiB)), "the most allowed")
		second := other.AllocFuture(Background, MiB)
		Free(t, held...)
		Free(t, Granted(t, first), Granted(t, second))
	}, actors.WithMaxWaiters(1))
}

func TestAFullClaimIsAskedToSpill(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		claim := Claim(t, dev, 8*MiB)
		runs := NewCache(t, claim)
		runs.Fill(claim, 2*MiB)
		merged := Must(claim.Alloc(Background, 4*MiB)).In(t)
		require.EqualValues(t, 4*MiB, runs.Evicted.Load())
		require.ErrorIs(t, ErrorOf(claim.Alloc(Background, 6*MiB)), core.ErrTooLarge)
		Free(t, merged)
	})
}

func TestSlowCachesTogetherGiveUpWhatIsMissing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := leaktest.Device(t, devices.Host(), actors.WithLimit(96*MiB))
		entries := make(chan actors.Buffer, 96)
		for _, b := range fill(dev, MiB, actors.IfSpare()) {
			entries <- b
		}
		evict := func(need int64) {
			for ; need > 0 && len(entries) > 0; need -= MiB {
				assert.NoError(t, (<-entries).Free())
			}
		}
		for range 6 {
			dev.OnPressure(func(need int64) {
				time.Sleep(700 * time.Millisecond)
				evict(need)
			})
		}
		b := Must(dev.Alloc(Background, 8*MiB)).In(t)
		Pass(time.Minute)
		require.Len(t, entries, 96-8)
		Free(t, b)
		evict(math.MaxInt64)
	})
}

func TestJobsOfOddSizesOverlap(t *testing.T) {
	OnFakeClock(t, 256*MiB, func(t *testing.T, dev *actors.Device) {
		for range 20 {
			defer Free(t, Alloc(t, Claim(t, dev, 128*MiB), 2*MiB+1))
		}
	})
}

func TestALaterMinOrLimitLeavesAWastefulClaimItsPages(t *testing.T) {
	OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
		Free(t, Alloc(t, Claim(t, dev, 8*MiB, actors.AlignedTo(2*MiB)), 512*KiB))
		require.ErrorIs(t, ErrorOf(dev.Share(actors.ShareConfig{Min: 48 * MiB})), core.ErrOutOfMemory)
		require.ErrorIs(t, dev.SetLimit(Background, 16*MiB), core.ErrInvalid)
	})
}
