package actors_test

import (
	"context"
	"math"
	"sync"
	"sync/atomic"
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
)

// Each test here is a kind of fault that some other allocator or pool has shipped.

func TestCancellationAtTheGrantLosesNothing(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(2*MiB))
	RaceCancelAgainstGrant(t,
		func(ctx context.Context) (actors.Buffer, error) { return dev.Alloc(ctx, 2*MiB) },
		func(ctx context.Context) *actors.Future { return dev.AllocFuture(ctx, 2*MiB) })
	Free(t, Alloc(t, dev, 2*MiB))
}

func TestCloseNamesTheHolderInsteadOfHanging(t *testing.T) {
	OnEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		b := Alloc(t, dev, 1234, actors.Tagged("forgotten"))
		err := dev.Close(Ended())
		var leaked *actors.LeakError
		require.ErrorAs(t, err, &leaked)
		require.ErrorIs(t, err, context.Canceled)
		require.Len(t, leaked.Leaks, 1)
		require.Regexp(t, `(?s)1234 bytes on .*"forgotten".*faults_test.go:\d+`, err.Error())

		Write(t, b, []byte("still mine"))
		require.ErrorIs(t, ErrorOf(dev.TryAlloc(1)), core.ErrClosed)
		Free(t, b)
		Eventually(t, "the last free finishes the shutdown", func() bool { return Stats(t, dev).Reserved == 0 })
		require.NoError(t, dev.Close(Background))
	})
}

func TestCloseDuringGrowthLeavesNothingReserved(t *testing.T) {
	growth := NewBarrier("Alloc")
	dev := leaktest.Device(t, &Hooked{Device: devices.Sim(GiB), Before: growth.Hook})
	used := Async(func() error { return Alloc(t, dev, MiB).Free() })
	Receive(t, growth.Reached)
	p := NewProbe(dev.System())
	p.Send(dev.PID(), &messages.Close{})
	growth.Open()
	Expect[*messages.Done](t, p, 0)
	require.NoError(t, Receive(t, used))
	require.Zero(t, Stats(t, dev).Reserved)
}

func bufferedOverRaw(raw core.Allocator) (core.Allocator, error) { return core.NewBuffered(raw), nil }

func TestCacheCausesNoOutOfMemory(t *testing.T) {
	scenario := func(t *testing.T, dev *actors.Device) {
		Free(t, Alloc(t, dev, 60*MiB))
		Free(t, Alloc(t, dev, 70*MiB))
		Free(t, Alloc(t, dev, 80*MiB))
	}
	OnEachSpawned(t, 80*MiB, scenario)
	scenario(t, leaktest.Device(t, devices.Sim(80*MiB), actors.WithAllocator(bufferedOverRaw)))
}

func TestGrowthStepDoesNotOvershoot(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(10*MiB), actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
		return core.NewGrowing(raw, 8*MiB), nil
	}))
	Free(t, Alloc(t, dev, 8*MiB), Alloc(t, dev, MiB))
	require.EqualValues(t, 9*MiB, Stats(t, dev).Reserved)
}

func TestNoArithmeticWraps(t *testing.T) {
	OnEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		b := Alloc(t, dev, 100)
		before, p := Stats(t, dev), NewProbe(dev.System())
		for below := range 511 {
			huge := math.MaxInt - below
			require.ErrorIs(t, ErrorOf(dev.Alloc(Background, huge, actors.AlignedTo(4096))), core.ErrTooLarge)
			require.ErrorIs(t, ErrorOf(dev.Lazy(huge)), core.ErrTooLarge)
			require.ErrorIs(t, ErrorOf(dev.TryAlloc(-huge)), core.ErrInvalid)
			require.ErrorIs(t, ErrorOf(b.Slice(below, huge)), core.ErrInvalid)
			require.ErrorIs(t, ErrorOf(b.Slice(huge, below)), core.ErrInvalid)
			require.ErrorIs(t, ErrorOf(b.WriteAt(make([]byte, 600), int64(huge))), core.ErrInvalid)
			Refused(t, p, dev.PID(), &messages.Read{Handle: b.Handle(), Offset: int64(below), Size: int64(huge)}, core.ErrInvalid)
		}
		require.ErrorIs(t, ErrorOf(dev.TryAlloc(1, actors.AlignedTo(1<<62))), core.ErrInvalid)
		require.Equal(t, before, Stats(t, dev))
		Free(t, b)
	})
}

func TestSizeZeroCountsNowhere(t *testing.T) {
	OnEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		before := Stats(t, dev)
		var group sync.WaitGroup
		for range 32 {
			group.Go(func() {
				b := Must(dev.Alloc(Background, 0, actors.Zeroed())).In(t)
				assert.False(t, b.HasMemory())
				assert.NoError(t, actors.Copy(Background, b, b))
				Free(t, Must(b.Retain()).In(t), Must(dev.Buffer(b.Handle())).In(t))
			})
		}
		group.Wait()
		p := NewProbe(dev.System())
		h := Ask[*messages.Allocated](t, p, dev.PID(), &messages.Alloc{Zeroed: true}).Handle
		require.Empty(t, Ask[*messages.Data](t, p, dev.PID(), &messages.Read{Handle: h}).Data)
		Ask[*messages.Done](t, p, dev.PID(), &messages.Free{Handle: h})
		require.Equal(t, before, Stats(t, dev))
	})
}

func TestAlignmentIsKept(t *testing.T) {
	scenario := func(t *testing.T, dev *actors.Device) {
		var held []actors.Buffer
		for _, alignment := range []int{1, 32, 256, 4096, 2 * MiB} {
			b := Alloc(t, dev, 1001, actors.AlignedTo(alignment))
			require.Zero(t, Must(b.Addr()).In(t)%uintptr(alignment))
			Write(t, b, Pattern(uint64(alignment), 1001))
			held = append(held, b)
		}
		require.Equal(t, Pattern(32, 1001), Contents(t, held[1]))
		require.EqualValues(t, 5*1001, Stats(t, dev).Allocated)
		for _, alignment := range []int{48, 0, -64} {
			require.ErrorIs(t, ErrorOf(dev.TryAlloc(1, actors.AlignedTo(alignment))), core.ErrInvalid)
		}
		Free(t, held...)
	}
	OnEachSpawned(t, 16*MiB, scenario)
	scenario(t, leaktest.Device(t, devices.Sim(GiB), actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
		return core.NewGrowing(raw, MiB), nil
	})))
}

func TestForeignFreeMovesNoCounter(t *testing.T) {
	dev, other := leaktest.Device(t, devices.Sim(GiB)), leaktest.Device(t, devices.Sim(GiB))
	stale := Alloc(t, dev, 100)
	Free(t, stale)
	mine, theirs := Alloc(t, dev, 100), Alloc(t, other, 100)
	before, p := Stats(t, dev), NewProbe(dev.System())

	handles := []*messages.Handle{theirs.Handle(), stale.Handle(), {}}
	for _, forge := range []func(*messages.Handle){
		func(h *messages.Handle) { h.Key++ },
		func(h *messages.Handle) { h.Key += 1 << 32 },
		func(h *messages.Handle) { h.Key = math.MaxUint64 },
		func(h *messages.Handle) { h.Key = 0 },
		func(h *messages.Handle) { h.Incarnation++ },
		func(h *messages.Handle) { h.Issuer += "x" },
		func(h *messages.Handle) { h.Offset++ },
		func(h *messages.Handle) { h.Size = -1 },
	} {
		h := proto.CloneOf(mine.Handle())
		forge(h)
		handles = append(handles, h)
	}
	for _, h := range handles {
		Refused(t, p, dev.PID(), &messages.Free{Handle: h}, core.ErrFreed)
		require.ErrorIs(t, ErrorOf(dev.Buffer(h)), core.ErrFreed)
	}
	require.ErrorIs(t, stale.Free(), core.ErrFreed)
	require.Equal(t, before, Stats(t, dev))
	Free(t, mine, theirs)
}

func TestFailingEachDriverCallRollsBack(t *testing.T) {
	for _, paged := range []bool{true, false} {
		for failAt, calls := int64(1), int64(1); failAt <= calls; failAt++ {
			var count atomic.Int64
			hook := func(method string) error {
				if method != "Close" && count.Add(1) == failAt {
					return ErrInjected
				}
				return nil
			}
			var d devices.Device = &Hooked{Device: devices.Sim(GiB), Before: hook}
			if paged {
				d = HookPager(devices.Sim(GiB), hook)
			}
			dev := Must(actors.SpawnDevice(nil, d, actors.WithLimit(24*MiB))).In(t)
			retried := func(size int) actors.Buffer {
				before := Stats(t, dev)
				b, err := dev.TryAlloc(size, actors.Zeroed())
				if err == nil {
					return b
				}
				require.ErrorIs(t, err, core.ErrDevice)
				require.ErrorIs(t, err, ErrInjected)
				require.Equal(t, before.Allocated, Stats(t, dev).Allocated)
				return Alloc(t, dev, size)
			}
			a, b, c := retried(6*MiB), retried(4*MiB), retried(6*MiB)
			Free(t, a, c)
			large := retried(18 * MiB)
			Free(t, b, large)
			if err := dev.Flush(Background); err != nil {
				require.ErrorIs(t, err, ErrInjected)
				require.NoError(t, dev.Flush(Background))
			}
			require.Zero(t, Stats(t, dev).Reserved, "paged %t, call %d", paged, failAt)
			require.NoError(t, dev.Close(Background))
			calls = count.Load()
		}
	}
}

func TestMemoryReturnsToTheSystem(t *testing.T) {
	for name, giveBack := range map[string]func(*actors.Device, context.Context) error{
		"Flush": (*actors.Device).Flush, "Close": (*actors.Device).Close,
	} {
		t.Run(name, func(t *testing.T) {
			dev := leaktest.Device(t, devices.Host())
			b := Alloc(t, dev, 256*MiB)
			clear(Must(b.Bytes()).In(t))
			Free(t, b)
			before := ResidentBytes(t)
			require.NoError(t, giveBack(dev, Background))
			require.Zero(t, Stats(t, dev).Reserved)
			require.Less(t, ResidentBytes(t), before-200*MiB)
		})
	}
}

func TestSmallBuffersDoNotKeepAGiant(t *testing.T) {
	OnEachSpawned(t, GiB, func(t *testing.T, dev *actors.Device) {
		Free(t, Alloc(t, dev, 256*MiB))
		small := Alloc(t, dev, KiB)
		for range 1000 {
			next := Alloc(t, dev, KiB)
			Free(t, small)
			small = next
		}
		require.NoError(t, dev.Flush(Background))
		require.LessOrEqual(t, Stats(t, dev).Reserved, int64(4*MiB))
		Free(t, small)
	})
}

// crowdedCard is a card of which another process has taken some.
type crowdedCard struct {
	devices.Device
	devices.Pager
	available atomic.Int64
}

func (c *crowdedCard) Available() (int64, error) { return c.available.Load(), nil }

func (c *crowdedCard) Commit(b core.Block) error {
	if c.available.Add(-int64(b.Size)) < 0 {
		c.available.Add(int64(b.Size))
		return core.ErrOutOfMemory
	}
	return c.Pager.Commit(b)
}

func (c *crowdedCard) Decommit(b core.Block) error {
	c.available.Add(int64(b.Size))
	return c.Pager.Decommit(b)
}

func TestClaimsFinishOnACardThatAnotherProcessShares(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := devices.Sim(GiB)
		card := &crowdedCard{Device: sim, Pager: sim.(devices.Pager)}
		card.available.Store(GiB)
		dev := leaktest.Device(t, card)
		card.available.Store(64 * MiB)
		Pass(time.Second)
		var jobs sync.WaitGroup
		for range 8 {
			jobs.Go(func() {
				claim := Claim(t, dev, 48*MiB, actors.Uninitialized())
				for range 6 {
					defer Free(t, Must(claim.Alloc(Background, 8*MiB)).In(t))
					time.Sleep(time.Millisecond)
				}
			})
		}
		jobs.Wait()

		large := dev.AllocFuture(Background, 100*MiB)
		require.Contains(t, Must(dev.Waiting(Background)).In(t)[0].Reason, "others have filled")
		card.available.Add(64 * MiB)
		Pass(time.Second)
		Free(t, Granted(t, large))
	})
}
