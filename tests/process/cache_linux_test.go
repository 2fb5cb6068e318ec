package process

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// filledCache has the default Config, and closes with its device. entries counts its keys.
func filledCache(ctx context.Context, t *testing.T, dev *actors.Device, count, size int) (entries func() int) {
	c := Must(cache.Spawn(dev, cache.Config{})).In(t)
	for i := range count {
		b := Must(dev.Alloc(ctx, size)).In(t)
		if p, err := b.Bytes(); err == nil {
			touch(p)
		}
		require.NoError(t, c.Put(strconv.Itoa(i), b))
	}
	return func() int { return Must(c.Stats(ctx)).In(t).Entries }
}

// growSteadily gives a cache the time to notice.
func growSteadily(size int) {
	for range size / (4 * MiB) {
		growAndCollect(4 * MiB)
		time.Sleep(20 * time.Millisecond)
	}
}

func TestACacheGivesWayToAHeapThatGrows(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		const size = 64 * KiB
		entries := filledCache(ctx, t, dev, 2*total/size, size)
		require.Greater(t, entries()*size, total*70/100)
		growSteadily(240 * MiB)
		Eventually(t, "the cache gives way", func() bool { return entries()*size < total*90/100-240*MiB })
		require.Greater(t, entries()*size, 32*MiB)
	})
}

func TestTheIndexOfEmptyValuesIsBoundedAndGivesWay(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		entries := filledCache(ctx, t, dev, 300_000, 0)
		require.InDelta(t, total/8/320, entries(), 25_000)
		growSteadily(total * 78 / 100)
		Eventually(t, "the index leaves the heap", func() bool {
			var heap runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&heap)
			return heap.HeapAlloc < total*81/100
		})
	})
}

func TestTheIndexesOfValuesOnCardsShareOneBound(t *testing.T) {
	apart(t, func(ctx context.Context, _ *actors.Device) {
		first := filledCache(ctx, t, PlainDevice(t, devices.Sim(GiB)), 125_000, 256)
		second := filledCache(ctx, t, PlainDevice(t, devices.Sim(GiB)), 125_000, 256)
		Eventually(t, "they have an eighth of the total", func() bool { return (first()+second())*320 < total/8 })
		require.Greater(t, min(first(), second()), 50_000)
	})
}

func TestACacheOfTinyValuesLeavesRoomForAHeapThatGrowsFast(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		entries := filledCache(ctx, t, dev, 320_000, 100)
		require.Greater(t, entries(), 100_000)
		for range total * 70 / 100 / MiB {
			grow(MiB)
			time.Sleep(time.Millisecond) // a heap that nobody counts can outrun anything
		}
	})
}
