package tests

// Each test here is a kind of fault that some other allocator or pool has shipped.

import (
	"context"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/messages"
)

// raceCancelAgainstGrant frees the only buffer while its waiter gives up, in each of the ways that it can.
func raceCancelAgainstGrant(t *testing.T, take func(context.Context) (actors.Buffer, error), future func(context.Context) *actors.Future) {
	for round := range 600 {
		held := must(take(background)).in(t)
		ctx, cancel := context.WithCancel(background)
		giveUp, result := cancel, func() (actors.Buffer, error) { return take(ctx) }
		if round%3 > 0 {
			f := future(ctx)
			if result = f.Result; round%3 == 1 {
				giveUp = f.Cancel
			}
		}
		var race sync.WaitGroup
		race.Go(func() {
			if b, err := result(); err == nil {
				free(t, b)
			} else {
				assert.ErrorIs(t, err, context.Canceled)
			}
		})
		race.Go(func() { free(t, held) })
		race.Go(giveUp)
		race.Wait()
		cancel()
	}
}

func TestCancellationAtTheGrantLosesNothing(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(2*MiB))
	raceCancelAgainstGrant(t,
		func(ctx context.Context) (actors.Buffer, error) { return dev.Alloc(ctx, 2*MiB) },
		func(ctx context.Context) *actors.Future { return dev.AllocFuture(ctx, 2*MiB) })
	free(t, alloc(t, dev, 2*MiB))
}

func TestCloseNamesTheHolderInsteadOfHanging(t *testing.T) {
	onEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		b := alloc(t, dev, 1234, actors.Tagged("forgotten"))
		err := dev.Close(ended())
		var leaked *actors.LeakError
		require.ErrorAs(t, err, &leaked)
		require.ErrorIs(t, err, context.Canceled)
		require.Len(t, leaked.Leaks, 1)
		require.Regexp(t, `(?s)1234 bytes on .*"forgotten".*faults_test.go:\d+`, err.Error())

		write(t, b, []byte("still mine"))
		require.ErrorIs(t, errorOf(dev.TryAlloc(1)), core.ErrClosed)
		free(t, b)
		eventually(t, "the last free finishes the shutdown", func() bool { return stats(t, dev).Reserved == 0 })
		require.NoError(t, dev.Close(background))
	})
}

func TestCloseDuringGrowthLeavesNothingReserved(t *testing.T) {
	growth := newBarrier("Alloc")
	dev := leaktest.Device(t, &hooked{Device: devices.Sim(GiB), before: growth.hook})
	used := async(func() error { return alloc(t, dev, MiB).Free() })
	receive(t, growth.reached)
	p := newProbe(dev.System())
	p.send(dev.PID(), &messages.Close{})
	growth.open()
	expect[*messages.Done](t, p, 0)
	require.NoError(t, receive(t, used))
	require.Zero(t, stats(t, dev).Reserved)
}

func bufferedOverRaw(raw core.Allocator) (core.Allocator, error) { return core.NewBuffered(raw), nil }

func TestCacheCausesNoOutOfMemory(t *testing.T) {
	scenario := func(t *testing.T, dev *actors.Device) {
		free(t, alloc(t, dev, 60*MiB))
		free(t, alloc(t, dev, 70*MiB))
		free(t, alloc(t, dev, 80*MiB))
	}
	onEachSpawned(t, 80*MiB, scenario)
	scenario(t, leaktest.Device(t, devices.Sim(80*MiB), actors.WithAllocator(bufferedOverRaw)))
}

func TestGrowthStepDoesNotOvershoot(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(10*MiB), actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
		return core.NewGrowing(raw, 8*MiB), nil
	}))
	free(t, alloc(t, dev, 8*MiB), alloc(t, dev, MiB))
	require.EqualValues(t, 9*MiB, stats(t, dev).Reserved)
}

func TestNoArithmeticWraps(t *testing.T) {
	onEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		b := alloc(t, dev, 100)
		before, p := stats(t, dev), newProbe(dev.System())
		for below := range 511 {
			huge := math.MaxInt - below
			require.ErrorIs(t, errorOf(dev.Alloc(background, huge, actors.AlignedTo(4096))), core.ErrTooLarge)
			require.ErrorIs(t, errorOf(dev.Lazy(huge)), core.ErrTooLarge)
			require.ErrorIs(t, errorOf(dev.TryAlloc(-huge)), core.ErrInvalid)
			require.ErrorIs(t, errorOf(b.Slice(below, huge)), core.ErrInvalid)
			require.ErrorIs(t, errorOf(b.Slice(huge, below)), core.ErrInvalid)
			require.ErrorIs(t, errorOf(b.WriteAt(make([]byte, 600), int64(huge))), core.ErrInvalid)
			refused(t, p, dev.PID(), &messages.Read{Handle: b.Handle(), Offset: int64(below), Size: int64(huge)}, core.ErrInvalid)
		}
		require.ErrorIs(t, errorOf(dev.TryAlloc(1, actors.AlignedTo(1<<62))), core.ErrInvalid)
		require.Equal(t, before, stats(t, dev))
		free(t, b)
	})
}

func TestSizeZeroCountsNowhere(t *testing.T) {
	onEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		before := stats(t, dev)
		var group sync.WaitGroup
		for range 32 {
			group.Go(func() {
				b := must(dev.Alloc(background, 0, actors.Zeroed())).in(t)
				assert.False(t, b.HasMemory())
				assert.NoError(t, actors.Copy(background, b, b))
				free(t, must(b.Retain()).in(t), must(dev.Buffer(b.Handle())).in(t))
			})
		}
		group.Wait()
		p := newProbe(dev.System())
		h := ask[*messages.Allocated](t, p, dev.PID(), &messages.Alloc{Zeroed: true}).Handle
		require.Empty(t, ask[*messages.Data](t, p, dev.PID(), &messages.Read{Handle: h}).Data)
		ask[*messages.Done](t, p, dev.PID(), &messages.Free{Handle: h})
		require.Equal(t, before, stats(t, dev))
	})
}

func TestAlignmentIsKept(t *testing.T) {
	scenario := func(t *testing.T, dev *actors.Device) {
		var held []actors.Buffer
		for _, alignment := range []int{1, 32, 256, 4096, 2 * MiB} {
			b := alloc(t, dev, 1001, actors.AlignedTo(alignment))
			require.Zero(t, must(b.Addr()).in(t)%uintptr(alignment))
			write(t, b, pattern(uint64(alignment), 1001))
			held = append(held, b)
		}
		require.Equal(t, pattern(32, 1001), contents(t, held[1]))
		require.EqualValues(t, 5*1001, stats(t, dev).Allocated)
		for _, alignment := range []int{48, 0, -64} {
			require.ErrorIs(t, errorOf(dev.TryAlloc(1, actors.AlignedTo(alignment))), core.ErrInvalid)
		}
		free(t, held...)
	}
	onEachSpawned(t, 16*MiB, scenario)
	scenario(t, leaktest.Device(t, devices.Sim(GiB), actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
		return core.NewGrowing(raw, MiB), nil
	})))
}

func TestForeignFreeMovesNoCounter(t *testing.T) {
	dev, other := leaktest.Device(t, devices.Sim(GiB)), leaktest.Device(t, devices.Sim(GiB))
	stale := alloc(t, dev, 100)
	free(t, stale)
	mine, theirs := alloc(t, dev, 100), alloc(t, other, 100)
	before, p := stats(t, dev), newProbe(dev.System())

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
		refused(t, p, dev.PID(), &messages.Free{Handle: h}, core.ErrFreed)
		require.ErrorIs(t, errorOf(dev.Buffer(h)), core.ErrFreed)
	}
	require.ErrorIs(t, stale.Free(), core.ErrFreed)
	require.Equal(t, before, stats(t, dev))
	free(t, mine, theirs)
}

func TestFailingEachDriverCallRollsBack(t *testing.T) {
	for _, paged := range []bool{true, false} {
		for failAt, calls := int64(1), int64(1); failAt <= calls; failAt++ {
			var count atomic.Int64
			hook := func(method string) error {
				if method != "Close" && count.Add(1) == failAt {
					return errInjected
				}
				return nil
			}
			var d devices.Device = &hooked{Device: devices.Sim(GiB), before: hook}
			if paged {
				d = hookPager(devices.Sim(GiB), hook)
			}
			dev := must(actors.SpawnDevice(nil, d, actors.WithLimit(24*MiB))).in(t)
			retried := func(size int) actors.Buffer {
				before := stats(t, dev)
				b, err := dev.TryAlloc(size, actors.Zeroed())
				if err == nil {
					return b
				}
				require.ErrorIs(t, err, core.ErrDevice)
				require.ErrorIs(t, err, errInjected)
				require.Equal(t, before.Allocated, stats(t, dev).Allocated)
				return alloc(t, dev, size)
			}
			a, b, c := retried(6*MiB), retried(4*MiB), retried(6*MiB)
			free(t, a, c)
			large := retried(18 * MiB)
			free(t, b, large)
			if err := dev.Flush(background); err != nil {
				require.ErrorIs(t, err, errInjected)
				require.NoError(t, dev.Flush(background))
			}
			require.Zero(t, stats(t, dev).Reserved, "paged %t, call %d", paged, failAt)
			require.NoError(t, dev.Close(background))
			calls = count.Load()
		}
	}
}

func residentBytes(t testing.TB) int {
	text, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		t.Skip("resident memory is read from Linux's /proc")
	}
	return must(strconv.Atoi(strings.Fields(string(text))[1])).in(t) * os.Getpagesize()
}

func TestMemoryReturnsToTheSystem(t *testing.T) {
	for name, giveBack := range map[string]func(*actors.Device, context.Context) error{
		"Flush": (*actors.Device).Flush, "Close": (*actors.Device).Close,
	} {
		t.Run(name, func(t *testing.T) {
			dev := leaktest.Device(t, devices.Host())
			free(t, alloc(t, dev, 256*MiB, actors.Zeroed()))
			before := residentBytes(t)
			require.NoError(t, giveBack(dev, background))
			require.Zero(t, stats(t, dev).Reserved)
			require.Less(t, residentBytes(t), before-200*MiB)
		})
	}
}

func TestSmallBuffersDoNotKeepAGiant(t *testing.T) {
	onEachSpawned(t, GiB, func(t *testing.T, dev *actors.Device) {
		free(t, alloc(t, dev, 256*MiB))
		small := alloc(t, dev, KiB)
		for range 1000 {
			next := alloc(t, dev, KiB)
			free(t, small)
			small = next
		}
		require.NoError(t, dev.Flush(background))
		require.LessOrEqual(t, stats(t, dev).Reserved, int64(4*MiB))
		free(t, small)
	})
}

func TestOutOfMemoryGivesTheNumbers(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB), actors.WithLimit(9*MiB))
	held := []actors.Buffer{alloc(t, dev, MiB, actors.Tagged("small\n")), alloc(t, dev, 4*MiB, actors.Tagged("weights"))}
	require.EqualError(t, errorOf(dev.TryAlloc(4*MiB)), fmt.Sprintf(
		`allot: out of memory: sim:0: %d bytes asked; %d allocated, %d reserved, limit %d; largest tags: "weights" %d, "small\n" %d`,
		4*MiB, 5*MiB, 6*MiB, 8*MiB, 4*MiB, MiB))
	free(t, held...)
}
