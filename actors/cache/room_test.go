package cache_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

var everyPlacement = []DeviceMaker{OnHost, OnHeap, OnSim}

func TestARequestEvictsLittleMoreThanItNeeds(t *testing.T) {
	for _, size := range []int{1000, 24 * KiB, MiB} {
		OnEach(t, everyPlacement, func(t *testing.T, d devices.Device) {
			dev := PlainDevice(t, d, actors.WithLimit(32*MiB))
			c := spawn(t, dev, cache.Config{Max: GiB})
			count := 40 * MiB / size
			fill(t, c, dev, count, size)
			random := rand.New(rand.NewPCG(1, 1))
			for range count { // so that the order of use is not that of the addresses
				if b, err := c.TryGet(fmt.Sprint(random.IntN(count))); err == nil {
					Free(t, b)
				}
			}
			before := stats(t, c).Entries
			defer Free(t, Alloc(t, dev, 8*MiB))
			after := stats(t, c).Entries
			require.LessOrEqual(t, (before-after)*size, 12*MiB, "with entries of %d", size)

			require.ErrorIs(t, ErrorOf(dev.TryAlloc(25*MiB)), core.ErrOutOfMemory)
			require.ErrorIs(t, ErrorOf(dev.TryAlloc(8*MiB, actors.IfSpare())), core.ErrOutOfMemory)
			require.NoError(t, dev.Flush(Background))
			require.Equal(t, after, stats(t, c).Entries)
		})
	}
}

func TestEntriesGiveWayToEveryKindOfRequestAndToALowerLimit(t *testing.T) {
	for name, opts := range map[string][]actors.Option{
		"plain": nil, "checked": {actors.WithChecks(func(err error) { t.Error(err) })},
		"a user's allocator": {actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) { return raw, nil })},
	} {
		OnEach(t, everyPlacement, func(t *testing.T, d devices.Device) {
			dev := PlainDevice(t, d, append(opts, actors.WithLimit(32*MiB))...)
			c := spawn(t, dev, cache.Config{})
			for i, ask := range []func() (actors.Buffer, error){
				func() (actors.Buffer, error) { return dev.TryAlloc(32 * MiB) },
				func() (actors.Buffer, error) { return dev.TryAlloc(30*MiB, actors.CountOnly()) },
				func() (actors.Buffer, error) { return Claim(t, dev, 16*MiB).TryAlloc(16 * MiB) },
				func() (actors.Buffer, error) {
					return Alloc(t, dev, 2*MiB, actors.Growable(16*MiB)).Resize(Background, 16*MiB)
				},
			} {
				fill(t, c, dev, 20, 2*MiB)
				b, err := ask()
				require.NoError(t, err, "%s: request %d", name, i)
				Free(t, b)
			}
			fill(t, c, dev, 20, 2*MiB)
			require.NoError(t, dev.SetLimit(Background, 16*MiB))
			require.LessOrEqual(t, Stats(t, dev).Reserved, int64(16*MiB))
			require.GreaterOrEqual(t, stats(t, c).Entries, 6, name)
		})
	}
}

func TestASharesEntriesStayWithinItsMaxAndKeepItsMin(t *testing.T) {
	dev := leaktest.Device(t, devices.Host(), actors.WithLimit(32*MiB))
	kept, other := Share(t, dev, "", 8*MiB, 16*MiB), Share(t, dev, "", 0, 0)
	keptCache, otherCache := spawn(t, kept, cache.Config{}), spawn(t, other, cache.Config{})
	fill(t, keptCache, kept, 40, MiB)
	own := Alloc(t, kept, 4*MiB)
	require.Equal(t, 12, stats(t, keptCache).Entries)
	Free(t, own)
	fill(t, otherCache, other, 100, MiB)
	require.InDelta(t, 12, stats(t, keptCache).Entries, 1, "the other share holds more above its Min")
	Free(t, Alloc(t, dev, 24*MiB))
	require.Equal(t, 8, stats(t, keptCache).Entries)
}

func TestAGetWaitsWhileABegunClaimNeedsTheRoom(t *testing.T) {
	OnFakeClock(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		c := spawn(t, dev, cache.Config{})
		fill(t, c, dev, 1, 8*MiB)
		for range 2 { // the second is on lease
			Free(t, Must(c.TryGet("0")).In(t))
		}
		begun := Alloc(t, Claim(t, dev, 12*MiB), 2*MiB)
		require.ErrorIs(t, ErrorOf(c.TryGet("0")), core.ErrOutOfMemory)
		got := Async(func() error {
			b, err := c.Get(Background, "0")
			return errors.Join(err, b.Free())
		})
		Pass(time.Minute)
		require.Contains(t, Must(dev.Waiting(Background)).In(t)[0].Reason, "claim")
		Free(t, begun)
		require.NoError(t, Receive(t, got))
	})
}

func TestAHotModelDoesNotStarveAColdOneAndItsJobsOverlap(t *testing.T) {
	for _, hold := range []time.Duration{10 * time.Millisecond, 2 * time.Second} {
		OnFakeClock(t, 64*MiB, func(t *testing.T, dev *actors.Device) {
			c := spawn(t, dev, cache.Config{})
			var running, most atomic.Int32
			job := func(ctx context.Context, model string) error {
				claim, weights, err := c.Claim(ctx, 8*MiB, []cache.Item{item(model, 40*MiB)}, actors.Uninitialized())
				if err != nil {
					return err
				}
				work := Must(claim.Alloc(Background, 4*MiB)).In(t)
				most.Store(max(most.Load(), running.Add(1)))
				time.Sleep(hold)
				running.Add(-1)
				return errors.Join(work.Free(), weights[0].Free(), claim.Close(Background))
			}
			ctx, stop := context.WithTimeout(Background, 300*hold)
			var clients sync.WaitGroup
			for range 4 {
				clients.Go(func() {
					for job(ctx, "hot") == nil {
						continue
					}
				})
				time.Sleep(hold / 4)
			}
			assert.NoError(t, job(ctx, "cold"))
			stop()
			clients.Wait()
			require.GreaterOrEqual(t, most.Load(), int32(4))
		})
	}
}

func TestASharesSmallValuesPushEachOtherOutOfAFullDevice(t *testing.T) {
	OnEach(t, everyPlacement, func(t *testing.T, d devices.Device) {
		share := Share(t, PlainDevice(t, d, actors.WithLimit(48*MiB)), "", 8*MiB, 0)
		c := spawn(t, share, cache.Config{Max: GiB})
		fill(t, c, share, 60_000, 1000)
		require.Greater(t, stats(t, c).Entries, 36_000)
	})
}

func TestAValueThatCannotStayPushesNothingOut(t *testing.T) {
	dev := leaktest.Device(t, devices.Host())
	c := spawn(t, dev, cache.Config{Max: MiB})
	fill(t, c, dev, 100, KiB)
	Free(t, Must(c.Load(Background, "large", func(ctx context.Context) (actors.Buffer, error) { return dev.Alloc(ctx, MiB-1) })).In(t))
	_, _, err := c.Claim(Background, MiB, []cache.Item{item("large", MiB)})
	require.ErrorIs(t, err, core.ErrTooLarge)
	require.Equal(t, 100, stats(t, c).Entries)
}

func TestHitsRaceWithACacheThatIsEmptied(t *testing.T) {
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(8*MiB))
	c := spawn(t, dev, cache.Config{TTL: time.Hour})
	ctx, stop := context.WithCancel(Background)
	var reader sync.WaitGroup
	defer reader.Wait()
	defer stop()
	reader.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			if b, err := c.TryGet(fmt.Sprint(4900 + i%100)); err == nil {
				assert.NoError(t, b.Free())
			}
		}
	})
	for range 5 {
		fill(t, c, dev, 5000, 256)
		Free(t, Must(dev.Alloc(Background, 8*MiB)).In(t))
		require.Zero(t, stats(t, c).Entries)
	}
}

func TestARequestThatRoomSetAsideKeepsOutEvictsNothing(t *testing.T) {
	OnEach(t, everyPlacement, func(t *testing.T, d devices.Device) {
		dev := PlainDevice(t, d, actors.WithLimit(32*MiB))
		c := spawn(t, dev, cache.Config{Max: GiB})
		fill(t, c, dev, 1300, 24*KiB)
		Share(t, dev, "", 8*MiB, 0)
		for _, key := range []string{"0", "500", "999"} { // each keeps a page or chunk
			defer Free(t, Must(c.TryGet(key)).In(t))
		}
		for size := 23 * MiB; ; size -= MiB {
			before := stats(t, c).Entries
			if b, err := dev.TryAlloc(size); err == nil {
				Free(t, b)
				return
			}
			require.Equal(t, before, stats(t, c).Entries, "for %d MiB", size/MiB)
		}
	})
}

func TestAHoleInALargeIdleChunkRefusesNoRequest(t *testing.T) {
	dev := PlainDevice(t, devices.Heap(), actors.WithLimit(32*MiB))
	c := spawn(t, dev, cache.Config{})
	Free(t, Alloc(t, dev, 20*MiB))
	fill(t, c, dev, 4, MiB)
	Share(t, dev, "", 16*MiB, 0)
	Free(t, Alloc(t, dev, MiB))
}

func TestOthersWaitNoLongerAsAnEvictionGoesOn(t *testing.T) {
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(64*MiB))
	c := spawn(t, dev, cache.Config{Max: GiB})
	const count = 150_000
	fill(t, c, dev, count, 256)
	lowered := Async(func() error { return dev.SetLimit(Background, 2*MiB) })
	var gaps []int // the evictions between two answers
	for before := count; before > 2*MiB/256; {
		now := stats(t, c).Entries
		if now < before {
			gaps = append(gaps, before-now)
		}
		before = now
	}
	require.NoError(t, Receive(t, lowered))
	if len(gaps) > 8 { // a busy machine may have let it ask too seldom
		require.LessOrEqual(t, slices.Min(gaps[6:len(gaps)-1]), 8192, "%v", gaps)
	}
}

func TestAChunkThatTwoCachesHoldCountsOnce(t *testing.T) {
	dev := PlainDevice(t, devices.Heap(), actors.WithLimit(16*MiB))
	Free(t, Alloc(t, dev, 4*MiB))
	both := []*cache.Cache{spawn(t, dev, cache.Config{}), spawn(t, dev, cache.Config{})}
	for _, c := range both {
		fill(t, c, dev, 1, KiB)
	}
	for _, c := range both {
		defer Free(t, Must(c.TryGet("0")).In(t))
	}
	Free(t, Alloc(t, Claim(t, dev, 12*MiB), 12*MiB))
}

func TestASmallItemsChunkLeavesItsClaimRoom(t *testing.T) {
	dev := PlainDevice(t, devices.Heap(), actors.WithLimit(16*MiB))
	claim, held, err := spawn(t, dev, cache.Config{}).Claim(Background, 16*MiB-4*KiB, []cache.Item{item("small", KiB)})
	require.NoError(t, err)
	Free(t, Alloc(t, claim, 16*MiB-4*KiB), held[0])
	require.NoError(t, claim.Close(Background))
}
