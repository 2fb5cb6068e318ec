package actors_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// fragment fills a device with small buffers, frees most of them, and gives the rest.
func fragment(t *testing.T, dev *actors.Device, random *rand.Rand) (held []actors.Buffer) {
	var all []actors.Buffer
	for {
		b, err := dev.TryAlloc(1 + random.IntN(2*MiB))
		if err != nil {
			break
		}
		all = append(all, b)
	}
	for _, b := range all {
		if random.IntN(5) == 0 {
			held = append(held, b)
		} else {
			Free(t, b)
		}
	}
	return held
}

// askForSome makes a request of a random kind, for half to all of so many bytes.
func askForSome(ctx context.Context, dev *actors.Device, random *rand.Rand, most int) ([]actors.Buffer, error) {
	size := most/2 + random.IntN(most/2)
	switch random.IntN(3) {
	case 0:
		return dev.AllocAll(ctx, []int{size / 2, size / 3, size / 6, random.IntN(size / 64)})
	case 1:
		return dev.AllocAll(ctx, []int{size}, actors.AlignedTo(1<<random.IntN(22)))
	}
	b, err := dev.Alloc(ctx, size)
	return []actors.Buffer{b}, err
}

// cancelAtCall gives a hook that counts a driver's calls. It cancels the waiters at one of them, or a test in which they spin would never end.
func cancelAtCall(calls *atomic.Int64, last int64, cancel context.CancelFunc) func(string) error {
	return func(string) error {
		if calls.Add(1) == last {
			cancel()
		}
		return nil
	}
}

// waitAmongHoles has requests wait on a fragmented device, and then lets them all through.
func waitAmongHoles(t *testing.T, hook func(before func(string) error) devices.Device, random *rand.Rand) {
	const limit, mostCalls = 64 * MiB, 5000
	ctx, cancel := context.WithTimeout(Background, time.Hour)
	defer cancel()
	var calls atomic.Int64
	dev := PlainDevice(t, hook(cancelAtCall(&calls, mostCalls, cancel)), actors.WithLimit(limit), actors.WithIdleRelease(-1))
	setAside := random.Int64N(4) * 3 * MiB
	guaranteed := Share(t, dev, "", setAside, limit)
	held := fragment(t, dev, random)
	room := int(limit - setAside - Stats(t, dev).Allocated)

	freeing := make(chan struct{})
	var waiters sync.WaitGroup
	for range 2 + random.IntN(20) {
		waiters.Go(func() {
			granted, err := askForSome(ctx, dev, random, room*9/10>>random.IntN(3))
			<-freeing
			if assert.NoError(t, err, "after %d driver calls", calls.Load()) {
				Free(t, granted...)
			}
		})
		synctest.Wait()
	}
	Pass(time.Minute)
	settled := calls.Load()
	Pass(time.Minute)
	assert.Equal(t, settled, calls.Load())

	Free(t, Must(guaranteed.TryAlloc(int(setAside))).In(t))
	Free(t, held...)
	close(freeing)
	waiters.Wait()
}

// A request can fit by its bytes and not by whole pages or chunks. An attempt that finds that out may change the cache, which must
// not have the waiters try again, each after the other, for ever.
func TestWaitersThatCannotBeServedLeaveTheDriverAlone(t *testing.T) {
	for name, hook := range map[string]func(func(string) error) devices.Device{
		"small pages": func(before func(string) error) devices.Device { return HookPager(devices.Host(), before) },
		"large pages": func(before func(string) error) devices.Device { return HookPager(devices.Sim(GiB), before) },
		"chunks": func(before func(string) error) devices.Device {
			return &Hooked{Device: devices.Sim(GiB), Before: before}
		},
		"slow chunks": func(before func(string) error) devices.Device {
			return &Hooked{Device: devices.Sim(GiB), FreeWaits: true, Before: func(method string) error {
				time.Sleep(time.Millisecond) // so that calls in the background overlap
				return before(method)
			}}
		},
	} {
		for seed := range uint64(*seeds * 10) {
			t.Run(fmt.Sprint(name, "/", seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { waitAmongHoles(t, hook, rand.New(rand.NewPCG(seed, 0))) })
			})
		}
	}
}

func TestAllocAllFindsRoomAmongChunks(t *testing.T) {
	t.Run("all in one chunk, where the driver is slow", func(t *testing.T) {
		dev := PlainDevice(t, &Hooked{Device: devices.Sim(GiB), Before: func(string) error { return nil }, FreeWaits: true})
		for range 2 {
			Free(t, Must(dev.AllocAll(Background, slices.Repeat([]int{9 * MiB}, 20))).In(t)...)
		}
		assert.EqualValues(t, 180*MiB, Stats(t, dev).Reserved)
		assert.EqualValues(t, 1, Stats(t, dev).DriverCalls)
	})
	t.Run("one in a hole, and one in the last chunk", func(t *testing.T) {
		dev := PlainDevice(t, OnMinimal.Open(t), actors.WithLimit(8*MiB))
		defer Free(t, Alloc(t, dev, MiB))
		Free(t, Must(dev.AllocAll(Background, []int{4 * MiB, 3 * MiB})).In(t)...)
	})
	t.Run("beside an idle chunk that the first would waste", func(t *testing.T) {
		dev := PlainDevice(t, OnMinimal.Open(t), actors.WithLimit(56*MiB))
		Free(t, Alloc(t, dev, 30*MiB))
		Free(t, Must(dev.AllocAll(Background, []int{4 * MiB, 28 * MiB})).In(t)...)
	})
}

// Each attempt takes memory for its first buffer, finds none for the second, and leaves a different amount in the cache.
func TestWaitersDoNotWakeEachOtherThroughAUsersCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(Background)
		var calls atomic.Int64
		d := &Hooked{Device: devices.Sim(GiB), Before: cancelAtCall(&calls, 1000, cancel)}
		dev := PlainDevice(t, d, actors.WithLimit(64*MiB), actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
			return core.NewGrowing(raw, 32*MiB), nil
		}))
		defer Free(t, Alloc(t, dev, MiB))
		var waiters sync.WaitGroup
		for _, sizes := range [][]int{{26 * MiB, 26 * MiB, 10 * MiB}, {20 * MiB, 42 * MiB}} {
			waiters.Go(func() { assert.ErrorIs(t, ErrorOf(dev.AllocAll(ctx, sizes)), context.Canceled) })
		}
		Pass(time.Minute)
		assert.NoError(t, ctx.Err())
		cancel()
		waiters.Wait()
	})
}
