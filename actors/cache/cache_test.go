package cache_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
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
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

func TestAnEntryLastsUntilItIsReplacedAndItsHoldersKeepIt(t *testing.T) {
	OnEachSpawned(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		c := spawn(t, dev, cache.Config{})
		requireMiss(t, c, "k")
		put(t, c, dev, "k", []byte("old"))
		put(t, c, dev, "empty", nil)
		require.Zero(t, Stats(t, dev).Allocated)
		require.Empty(t, Must(dev.Live(Background)).In(t))

		held := Must(c.Get(Background, "k")).In(t)
		require.Equal(t, "k", Must(dev.Live(Background)).In(t)[0].Tag)
		put(t, c, dev, "k", []byte("new"))
		for range 3 {
			requireValue(t, c, "k", []byte("new"))
		}
		requireValue(t, c, "empty", []byte{})
		require.NoError(t, c.Delete("k"))
		requireMiss(t, c, "k")
		require.Equal(t, "old", string(Contents(t, held)))
		s := stats(t, c)
		require.Equal(t, []int64{5, 2, 3, 1}, []int64{s.Hits, s.Misses, s.Pinned, int64(s.Entries)})
		Free(t, held)
		RequireUnusable(t, held, core.ErrFreed)
	})
}

func TestAnEntryDoesNotChange(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(64*MiB))
	c, s, other := spawn(t, dev, cache.Config{}), NewStream(t, dev), Alloc(t, dev, 3)
	put(t, c, dev, "k", []byte("abc"))
	b := Must(c.TryGet("k")).In(t)
	for i, err := range []error{
		ErrorOf(b.WriteAt([]byte{1}, 0)), ErrorOf(b.Resize(Background, 1)), actors.Copy(Background, b, other), s.Copy(b, other), c.Put("again", b),
	} {
		require.ErrorIs(t, err, core.ErrInvalid, "call %d", i)
	}
	require.NoError(t, s.Run(Nothing, b))
	Free(t, b, other)
}

func TestAFailedPutLeavesTheBufferToItsCaller(t *testing.T) {
	dev, elsewhere := leaktest.Device(t, devices.Host()), leaktest.Device(t, devices.Host())
	c := spawn(t, dev, cache.Config{Max: MiB})
	shared := Alloc(t, dev, 10)
	for want, buffers := range map[error][]actors.Buffer{
		core.ErrTooLarge: {Alloc(t, dev, MiB)},
		core.ErrInvalid: {
			Must(shared.Retain()).In(t), Must(Alloc(t, dev, 10).Slice(0, 5)).In(t), Alloc(t, elsewhere, 10), Must(dev.Lazy(10)).In(t),
			Alloc(t, dev, 10, actors.CountOnly()), Request(t, SpawnPool(t, dev, pool.Config{Size: 10, Keep: 1})),
		},
	} {
		for _, b := range buffers {
			require.ErrorIs(t, c.Put("k", b), want)
			Free(t, b)
		}
	}
	require.ErrorIs(t, c.Put(strings.Repeat("k", MiB), shared), core.ErrTooLarge)
	Free(t, shared)
	require.ErrorIs(t, c.Put("k", shared), core.ErrFreed)
	require.ErrorIs(t, c.Put("k", actors.Buffer{}), core.ErrInvalid)
	for _, cfg := range []cache.Config{{Max: -1}, {TTL: -1}, {Below: []*actors.Device{nil}}, {Below: []*actors.Device{dev}}, {Name: dev.PID().Id}} {
		require.ErrorIs(t, ErrorOf(cache.Spawn(dev, cfg)), core.ErrInvalid)
	}
	require.ErrorIs(t, ErrorOf(cache.Spawn(Claim(t, dev, MiB), cache.Config{})), core.ErrInvalid)
	require.ErrorIs(t, ErrorOf(new(cache.Cache).TryGet("k")), core.ErrInvalid)
}

func TestAResultLeavesItsClaimWithoutACopy(t *testing.T) {
	OnEach(t, []DeviceMaker{OnHost, OnHeap, OnSim}, func(t *testing.T, d devices.Device) {
		dev := leaktest.Device(t, d, actors.WithLimit(16*MiB))
		c := spawn(t, dev, cache.Config{})
		for i := range 100 {
			claim := Claim(t, dev, 12*MiB)
			result := Alloc(t, claim, 100_000*i+1)
			addr := Must(result.Addr()).In(t)
			require.NoError(t, c.Put(fmt.Sprint(i), result))
			require.NoError(t, claim.Close(Background))
			entry := Must(c.TryGet(fmt.Sprint(i))).In(t)
			require.Equal(t, addr, Must(entry.Addr()).In(t))
			Free(t, entry)
		}
		Free(t, Alloc(t, dev, 16*MiB))
	})
}

func TestAnEntryThatAStreamUsesIsHeld(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(8*MiB))
	c, s, b := spawn(t, dev, cache.Config{}), NewStream(t, dev), Alloc(t, dev, 6*MiB)
	kernel := make(chan struct{})
	require.NoError(t, s.Run(func(native uintptr) error { return devices.SimLaunch(native, func() { <-kernel }) }, b))
	require.NoError(t, c.Put("k", b))
	require.ErrorIs(t, ErrorOf(dev.TryAlloc(6*MiB, actors.OnStream(s))), core.ErrOutOfMemory)
	require.EqualValues(t, 6*MiB, stats(t, c).Pinned)
	close(kernel)
	Free(t, Must(dev.Alloc(Background, 6*MiB)).In(t))
	requireMiss(t, c, "k")
}

func TestEntriesExpire(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		c := spawn(t, dev, cache.Config{TTL: time.Minute})
		fill(t, c, dev, 5000, 10)
		Pass(59 * time.Second)
		put(t, c, dev, "7", []byte("later"))
		Free(t, Must(c.TryGet("8")).In(t))
		Pass(time.Second)
		requireMiss(t, c, "8")
		Pass(2 * time.Second)
		require.Equal(t, 1, stats(t, c).Entries)
	})
}

func TestEmptyValuesCountToo(t *testing.T) {
	dev := leaktest.Device(t, devices.Host())
	c := spawn(t, dev, cache.Config{Max: 64 * KiB})
	fill(t, c, dev, 10_000, 0)
	require.InDelta(t, 200, stats(t, c).Entries, 50)
}

func TestCloseNamesTheKeysThatAreHeld(t *testing.T) {
	dev := PlainDevice(t, devices.Host())
	c := spawn(t, dev, cache.Config{})
	fill(t, c, dev, 5000, 10)
	Free(t, Must(c.TryGet("7")).In(t))
	held := Must(c.TryGet("7")).In(t) // on lease
	require.ErrorContains(t, c.Close(Ended()), `tagged "7"`)
	require.ErrorIs(t, ErrorOf(c.TryGet("8")), core.ErrClosed)
	Free(t, held)
}

func TestMessagesGetPutAndDelete(t *testing.T) {
	dev := leaktest.Device(t, devices.Host())
	c, p := spawn(t, dev, cache.Config{Name: "blocks"}), NewProbe(dev.System())
	Refused(t, p, c.PID(), &messages.Get{Id: 1, Key: "k"}, cache.ErrMiss)
	Refused(t, p, c.PID(), &messages.Alloc{Id: 2, Size: 1}, core.ErrInvalid)
	Ask[*messages.Done](t, p, c.PID(), &messages.Put{Id: 3, Key: "k", Handle: Alloc(t, dev, 5).Handle()})
	got := Ask[*messages.Allocated](t, p, c.PID(), &messages.Get{Id: 4, Key: "k", Owner: p.Pid})
	require.Equal(t, 5, Must(dev.Buffer(got.GetHandle())).In(t).Size())
	require.EqualValues(t, 5, Ask[*messages.Stats](t, p, c.PID(), &messages.GetStats{Id: 5}).GetCache().GetPinned())
	Ask[*messages.Done](t, p, c.PID(), &messages.Delete{Id: 6, Key: "k"})
	requireMiss(t, c, "k")
	p.Stop(t)
	AwaitEmpty(t, dev)
}

func TestAHitTakesNothingFromTheHeap(t *testing.T) {
	dev := PlainDevice(t, devices.Host())
	c := spawn(t, dev, cache.Config{})
	put(t, c, dev, "k", []byte("abc"))
	hit := func() {
		b, err := c.Get(Background, "k")
		if err != nil || b.Free() != nil {
			t.Fatal(err)
		}
	}
	hit()
	RequireNoHeapAllocation(t, hit)
	require.EqualValues(t, 102, stats(t, c).Hits)
}

func TestHitsRaceWithEvictions(t *testing.T) {
	dev := PlainDevice(t, devices.Heap(), actors.WithLimit(256*KiB))
	c := spawn(t, dev, cache.Config{})
	var clients sync.WaitGroup
	for client := range 8 {
		clients.Go(func() {
			random := rand.New(rand.NewPCG(uint64(client), 0))
			for range 4000 {
				n := byte(random.IntN(1 + random.IntN(100)))
				b, err := c.Load(Background, string(n), func(ctx context.Context) (actors.Buffer, error) {
					b, err := dev.Alloc(ctx, 4*KiB)
					if err == nil {
						Write(t, b, bytes.Repeat([]byte{n}, 4*KiB))
					}
					return b, err
				})
				if !assert.NoError(t, err) || !assert.Equal(t, 4*KiB, bytes.Count(Must(b.Bytes()).In(t), []byte{n})) {
					return
				}
				Free(t, b)
				if random.IntN(50) == 0 {
					assert.NoError(t, c.Delete(string(n)))
				}
			}
		})
	}
	clients.Wait()
	s := stats(t, c)
	require.EqualValues(t, 8*4000, s.Hits+s.Misses)
}

func TestTheOutputOfFailedStreamWorkIsNoResult(t *testing.T) {
	host, card := leaktest.Device(t, devices.Host()), PlainDevice(t, devices.Sim(4*MiB))
	c, stream := spawn(t, host, cache.Config{}), Must(card.NewStream()).In(t)
	put(t, c, host, "input", []byte("input"))
	input, tensor := Must(c.Get(Background, "input")).In(t), Alloc(t, card, 5)
	output, entry, gate := Alloc(t, host, 5), Alloc(t, host, 5), make(chan struct{})
	kernel := func() {
		<-gate
		panic("a bad kernel")
	}
	require.NoError(t, stream.Run(func(native uintptr) error { return devices.SimLaunch(native, kernel) }, tensor))
	require.NoError(t, cmp.Or(stream.Copy(output, tensor), stream.Copy(entry, tensor), stream.Copy(tensor, input), c.Put("output", entry)))
	entry = Must(c.Get(Background, "output")).In(t)
	fence := Must(stream.Fence()).In(t)
	close(gate)
	<-fence.Done()

	require.ErrorIs(t, ErrorOf(output.Bytes()), core.ErrDevice)
	require.ErrorIs(t, ErrorOf(output.ReadAt(make([]byte, 1), 0)), core.ErrDevice)
	require.ErrorIs(t, c.Put("late", output), core.ErrDevice)
	requireMiss(t, c, "output")
	requireValue(t, c, "input", []byte("input"))

	require.ErrorIs(t, fence.Err(), core.ErrDevice)
	require.NoError(t, ErrorOf(output.Bytes()), "the program knows now")
	require.ErrorIs(t, ErrorOf(entry.Bytes()), core.ErrDevice, "but the entry's other holders do not")
	Free(t, input, tensor, output, entry)
	require.ErrorIs(t, stream.Close(Background), core.ErrDevice)
}

func TestAFillMayReplaceTheOutputOfFailedStreamWork(t *testing.T) {
	host, card := leaktest.Device(t, devices.Host()), PlainDevice(t, devices.Sim(4*MiB))
	c, stream := spawn(t, host, cache.Config{}), Must(card.NewStream()).In(t)
	fill := func(_ context.Context, into actors.Buffer) error {
		err := stream.Run(func(native uintptr) error { return devices.SimLaunch(native, func() { panic("a bad kernel") }) }, into)
		if cmp.Or(err, stream.Close(Background)) == nil {
			return nil
		}
		return ErrorOf(into.WriteAt([]byte("by CPU"), 0))
	}
	claim, items, err := c.Claim(Background, MiB, []cache.Item{{Key: "k", Size: 6, Fill: fill}})
	require.NoError(t, err)
	readErr := ErrorOf(items[0].Bytes())
	Free(t, items...)
	require.NoError(t, cmp.Or(readErr, claim.Close(Background)))
}
