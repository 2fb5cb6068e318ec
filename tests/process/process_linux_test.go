package process

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// bursts has clients take memory of one kind after another, and then of all kinds at once.
func bursts(ctx context.Context, t *testing.T, dev *actors.Device, mostMiB int) {
	other, heap := PlainDevice(t, devices.Host()), PlainDevice(t, devices.Heap())
	with := func(dev *actors.Device, size int, opt actors.AllocOption, use func(actors.Buffer)) {
		if b, err := dev.Alloc(ctx, size, opt); assert.NoError(t, err) {
			use(b)
			assert.NoError(t, b.Free())
		}
	}
	hold := func(p []byte) {
		touch(p)
		time.Sleep(5 * time.Millisecond) // so that holders overlap
		touch(p)
	}
	mapped := func(b actors.Buffer) { hold(Must(b.Bytes()).In(t)) }
	kinds := []func(size int){
		func(size int) { with(dev, size, actors.CountOnly(), func(actors.Buffer) { hold(make([]byte, size)) }) },
		func(size int) { with(dev, size, actors.AllocOption{}, mapped) },
		func(size int) {
			with(other, size, actors.CountNative(), func(actors.Buffer) {
				p := Must(syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)).In(t)
				hold(p)
				assert.NoError(t, syscall.Munmap(p))
			})
		},
		func(size int) { with(other, size, actors.AllocOption{}, mapped) },
		func(size int) { with(heap, size, actors.AllocOption{}, mapped) },
	}
	for phase := range len(kinds) + 1 {
		together(20, func(client int) {
			random := rand.New(rand.NewPCG(uint64(phase), uint64(client)))
			kind := kinds[client%len(kinds)]
			if phase < len(kinds) {
				kind = kinds[phase]
			}
			kind((1 + random.IntN(mostMiB)) * MiB)
		})
	}
}

func TestBurstsOfEveryKindStayUnderTheTotal(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) { bursts(ctx, t, dev, 56) })
}

func TestBurstsStayUnderTheTotalBesideALargeHeap(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		growAndCollect(200 * MiB)
		bursts(ctx, t, dev, 32)
	})
}

func TestALittleHeapLeavesMostOfTheTotalToBorrow(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		require.ErrorIs(t, ErrorOf(dev.Alloc(ctx, total)), core.ErrTooLarge)
		var held []actors.Buffer
		for b, err := dev.TryAlloc(MiB); err == nil; b, err = dev.TryAlloc(MiB) {
			held = append(held, touched(t, b))
		}
		t.Logf("%d%% were lent", 100*len(held)*MiB/total)
		require.Greater(t, len(held)*MiB, total*85/100)

		waiter := PlainDevice(t, devices.Host())
		future := waiter.AllocFuture(ctx, 64*MiB)
		require.Contains(t, Must(waiter.Waiting(ctx)).In(t)[0].Reason, "the process leaves it")
		Free(t, held...)
		Free(t, touched(t, Must(future.Result()).In(t)))
	})
}

func TestALargeHeapStillGetsSmallBuffersAtOnce(t *testing.T) {
	apart(t, func(_ context.Context, dev *actors.Device) {
		growAndCollect(total * 80 / 100)
		for range 16 {
			defer Free(t, touched(t, Alloc(t, dev, MiB)))
		}
	})
}

func TestARequestInABubbleWaitsForNothingOutsideIt(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		other := PlainDevice(t, devices.Host())
		synctest.Test(t, func(t *testing.T) {
			for range 3 { // outside, these would wait for a collection, and for each other's cached pages
				Free(t, Must(dev.Alloc(Background, 200*MiB, actors.CountOnly())).In(t))
				Free(t, Must(dev.Alloc(Background, 200*MiB)).In(t))
				Free(t, Must(other.Alloc(Background, 250*MiB)).In(t))
			}
		})
		defer Free(t, Must(dev.Alloc(ctx, 250*MiB)).In(t))
		require.ErrorIs(t, ErrorOf(other.TryAlloc(250*MiB)), core.ErrOutOfMemory)
	})
}

func TestAHeapThatHasGoneKeepsNobodyWaiting(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		debug.SetGCPercent(-1)
		growAndCollect(250 * MiB)
		require.ErrorContains(t, ErrorOf(dev.Alloc(ctx, 250*MiB)), "would not fit beside the Go heap")
		require.NoError(t, Claim(t, dev, 300*MiB).Close(ctx), "room that is short now makes no claim too large")
		kept = nil
		Free(t, touched(t, Must(dev.Alloc(ctx, 250*MiB)).In(t)))
	})
}

func TestAnUncountedHeapThatGoesWhileACountIsHeldIsNoticed(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		growAndCollect(170 * MiB)
		defer Free(t, Alloc(t, dev, 150*MiB, actors.CountOnly()))
		kept = [][]byte{touch(make([]byte, 150*MiB))}
		debug.FreeOSMemory()
		Free(t, touched(t, Must(dev.Alloc(ctx, 100*MiB)).In(t)))
	})
}

func TestGarbageIsCollectedBeforeAGrantAndAHeapThatHasGrownIsSeen(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		growAndCollect(130 * MiB)
		grow(100 * MiB)
		require.ErrorIs(t, ErrorOf(dev.Alloc(ctx, 180*MiB)), core.ErrOutOfMemory)
		clear(kept[130*16:])
		Free(t, touched(t, Must(dev.Alloc(ctx, 180*MiB)).In(t)))
	})
}

func TestWhatIsSpareGivesWayToAHeapThatGrowsAndToAnotherDevice(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		cache := NewCache(t, dev)
		cache.Fill(dev, MiB)
		require.InDelta(t, 0.82*total, Stats(t, dev).Allocated, 0.04*total)
		Free(t, touched(t, Must(PlainDevice(t, devices.Host()).Alloc(ctx, 100*MiB)).In(t)))
		growAndCollect(200 * MiB)
		Eventually(t, "the cache gives way", func() bool { return Stats(t, dev).Reserved < total*85/100-200*MiB })
	})
}

func TestCachedPagesGiveWayToATryOnAnotherDevice(t *testing.T) {
	apart(t, func(_ context.Context, dev *actors.Device) {
		other := PlainDevice(t, devices.Host())
		for range 3 {
			Free(t, touched(t, Alloc(t, dev, 300*MiB)))
			Free(t, touched(t, Alloc(t, other, 300*MiB)))
		}
	})
}

func TestARequestThatCannotFitBesideTheHeapAndAMinIsRefused(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		growAndCollect(160 * MiB)
		for _, goldOn := range []*actors.Device{dev, PlainDevice(t, devices.Host())} {
			gold := Must(goldOn.Share(actors.ShareConfig{Min: 96 * MiB})).In(t)
			claim := Must(dev.Claim(144 * MiB)).In(t)
			require.ErrorContains(t, ErrorOf(claim.Alloc(ctx, KiB)), "would not fit beside the Go heap")
			require.ErrorContains(t, ErrorOf(dev.Alloc(ctx, 144*MiB)), "would not fit beside the Go heap")
			Free(t, Must(gold.Alloc(ctx, 144*MiB)).In(t))
			require.NoError(t, claim.Close(ctx))
			require.NoError(t, gold.Close(ctx))
		}
	})
}

func TestCachedPagesGiveWayToAMinOnAnotherDevice(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		other := PlainDevice(t, devices.Host())
		connected := Must(actors.Connect(ctx, other.System(), other.PID())).In(t)
		for _, door := range []*actors.Device{other, connected} {
			Free(t, Must(dev.Alloc(ctx, 256*MiB)).In(t))
			require.NoError(t, Must(door.Share(actors.ShareConfig{Min: 256 * MiB})).In(t).Close(ctx))
		}
		require.NoError(t, connected.Close(ctx))
	})
}

func TestACloseThatFindsManyLeaksStaysUnderTheTotal(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		held := make([]actors.Buffer, 180_000)
		for i := range held {
			held[i] = touched(t, Alloc(t, dev, 1536))
		}
		ended, cancel := context.WithCancel(ctx)
		cancel()
		var leaked *actors.LeakError
		require.ErrorAs(t, dev.Close(ended), &leaked)
		require.Len(t, leaked.Leaks, total/(16*KiB))
		require.ErrorContains(t, leaked, "and more")
		Free(t, held...)
	})
}

func TestTheUsersMemoryLimitIsNeverRaisedAndComesBack(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		work := func() {
			Free(t, Alloc(t, dev, 64*MiB))
			runtime.GC()
			require.NoError(t, dev.Flush(ctx))
		}
		ours := debug.SetMemoryLimit(40 * MiB)
		require.Less(t, ours, int64(total))
		work()
		require.EqualValues(t, 40*MiB, debug.SetMemoryLimit(ours))
		work()
		require.Greater(t, debug.SetMemoryLimit(-1), int64(200*MiB), "a limit that was withdrawn still holds")

		devices.SetProcessLimit(-1)
		require.EqualValues(t, math.MaxInt64, debug.SetMemoryLimit(GiB))
		devices.SetProcessLimit(total)
		require.Less(t, debug.SetMemoryLimit(-1), int64(total))
		require.NoError(t, dev.Close(ctx))
		require.EqualValues(t, GiB, debug.SetMemoryLimit(-1))
	})
}

func TestClaimsOnTwoDevicesFinishWhileTheTotalIsHalved(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		both := []*actors.Device{dev, PlainDevice(t, devices.Host())}
		var steps atomic.Int64
		together(24, func(client int) {
			claim := Claim(t, both[client%2], 96*MiB)
			for range 12 {
				if steps.Add(1) == 60 {
					devices.SetProcessLimit(total / 2)
				}
				if b, err := claim.Alloc(ctx, 8*MiB, actors.Uninitialized()); assert.NoError(t, err) {
					defer Free(t, b)
				}
				runtime.Gosched()
			}
		})
	})
}

func TestOfJobsThatWaitForEachOtherAcrossDevicesOneFails(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		both := []*actors.Device{dev, PlainDevice(t, devices.Host())}
		var begun sync.WaitGroup
		begun.Add(2)
		var errs [2]error
		together(2, func(job int) {
			defer Free(t, Must(Claim(t, both[job], 150*MiB).Alloc(ctx, 150*MiB)).In(t))
			begun.Done()
			begun.Wait()
			var second actors.Buffer
			if second, errs[job] = Claim(t, both[1-job], 100*MiB).Alloc(ctx, 100*MiB); errs[job] == nil {
				Free(t, second)
			}
		})
		require.ErrorContains(t, errors.Join(errs[:]...), "holds some on another device")
		require.Contains(t, errs, nil)
	})
}

func TestALargeRequestIsNotStarvedByAnotherDevicesSmallOnes(t *testing.T) {
	apart(t, func(ctx context.Context, dev *actors.Device) {
		busy := PlainDevice(t, devices.Host())
		churning, stop := context.WithCancel(ctx)
		var clients sync.WaitGroup
		defer clients.Wait()
		defer stop()
		for range 64 {
			clients.Go(func() {
				for b, err := busy.Alloc(churning, 8*MiB); err == nil; b, err = busy.Alloc(churning, 8*MiB) {
					time.Sleep(time.Duration(rand.IntN(10)) * time.Millisecond)
					Free(t, b)
				}
			})
		}
		Eventually(t, "the process is full", func() bool { return Stats(t, busy).Waiters > 0 })
		Free(t, Must(dev.Alloc(ctx, 200*MiB)).In(t))
	})
}
