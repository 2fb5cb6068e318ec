package actors_test

import (
	"bytes"
	"context"
	"io"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestStaleAndZeroBuffersRefuseEverything(t *testing.T) {
	RequireUnusable(t, actors.Buffer{}, core.ErrInvalid)
	OnEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		stale := Alloc(t, dev, 100)
		Free(t, Must(stale.Slice(10, 10)).In(t))
		successor := Alloc(t, dev, 100)
		RequireUnusable(t, stale, core.ErrFreed)
		moved := Must(successor.Give(nil)).In(t)
		RequireUnusable(t, successor, core.ErrFreed)
		Free(t, moved)
		require.NoError(t, dev.Close(Background))
		RequireUnusable(t, moved, core.ErrFreed)
	})
}

func TestBuffersAreReadersAndWriters(t *testing.T) {
	OnEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		b, want := Alloc(t, dev, 300), Pattern(1, 300)
		Write(t, b, want)
		require.NoError(t, iotest.TestReader(io.NewSectionReader(b, 0, 300), want))

		n, err := b.ReadAt(make([]byte, 20), 290)
		require.Equal(t, 10, n)
		require.Equal(t, io.EOF, err)
		require.Equal(t, io.EOF, ErrorOf(b.ReadAt(make([]byte, 1), 1<<62)))
		require.ErrorIs(t, ErrorOf(b.ReadAt(make([]byte, 1), -1)), core.ErrInvalid)
		require.ErrorIs(t, ErrorOf(b.WriteAt(make([]byte, 20), 290)), core.ErrInvalid)
		require.Equal(t, want[150:160], Contents(t, Must(Must(b.Slice(100, 100)).In(t).Slice(50, 10)).In(t)))
		require.Equal(t, want, Contents(t, b))
		Free(t, b)
	})
}

func TestBytesAndViewsAreTheMemoryItself(t *testing.T) {
	OnEach(t, []DeviceMaker{OnHost, OnHeap}, func(t *testing.T, d devices.Device) {
		b := Alloc(t, leaktest.Device(t, d), 24, actors.Zeroed())
		Must(actors.View[uint64](b)).In(t)[1] = 1<<64 - 1
		p := Must(Must(b.Slice(8, 8)).In(t).Bytes()).In(t)
		require.Equal(t, bytes.Repeat([]byte{0xff}, 8), p)
		require.Equal(t, 8, cap(p))
		require.ErrorIs(t, ErrorOf(actors.View[float32](Must(b.Slice(1, 8)).In(t))), core.ErrInvalid)
		require.ErrorIs(t, ErrorOf(actors.View[float32](Must(b.Slice(0, 7)).In(t))), core.ErrInvalid)
		Free(t, b)
	})
	lazy := Must(leaktest.Device(t, devices.Sim(GiB)).Lazy(8)).In(t)
	require.ErrorIs(t, ErrorOf(lazy.Bytes()), core.ErrNotHost)
	require.False(t, lazy.HasMemory())
	Free(t, lazy)
}

func TestRetainedMemoryOutlivesTheFirstHandle(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(2*MiB))
	first := Alloc(t, dev, 2*MiB)
	Write(t, first, []byte("abcdef"))
	second := Must(Must(first.Slice(2, 3)).In(t).Retain()).In(t)
	require.Len(t, Must(dev.Live(Background)).In(t), 2)
	Free(t, first)
	require.Equal(t, 1, Stats(t, dev).Buffers)
	require.Equal(t, "cde", string(Contents(t, second)))
	require.Equal(t, second, Must(dev.Buffer(second.Handle())).In(t))
	Free(t, second)
	require.Zero(t, Stats(t, dev).Allocated)
}

func TestZeroedClearsWhatTheLastHolderLeft(t *testing.T) {
	const size = 2*MiB + 5
	OnEachSpawned(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		for _, get := range []func() (actors.Buffer, error){
			func() (actors.Buffer, error) { return dev.TryAlloc(size, actors.Zeroed()) },
			func() (actors.Buffer, error) { return dev.AllocFuture(Background, size, actors.Zeroed()).Result() },
			func() (actors.Buffer, error) { return dev.Lazy(size, actors.Zeroed()) },
		} {
			dirty := Alloc(t, dev, size)
			Write(t, dirty, Pattern(1, size))
			Free(t, dirty)
			b := Must(get()).In(t)
			Write(t, b, []byte{1})
			require.Equal(t, size-1, bytes.Count(Contents(t, b), []byte{0}))
			Free(t, b)
		}
	})
}

func TestLazyMemoryComesOnFirstWrite(t *testing.T) {
	OnEachSpawned(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		lazy, other := Must(dev.Lazy(4*MiB)).In(t), Must(dev.Lazy(10)).In(t)
		require.ErrorIs(t, ErrorOf(lazy.ReadAt(make([]byte, 1), 0)), core.ErrInvalid)
		require.ErrorIs(t, actors.Copy(Background, lazy, other), core.ErrInvalid)
		require.Zero(t, Stats(t, dev).Reserved)

		full := Alloc(t, dev, 1)
		require.ErrorIs(t, ErrorOf(lazy.Addr()), core.ErrOutOfMemory)
		Free(t, full)
		Write(t, Must(lazy.Slice(5, 1)).In(t), []byte{9})
		require.EqualValues(t, 4*MiB, Stats(t, dev).Allocated)
		Free(t, lazy)

		require.Error(t, dev.Close(Ended()))
		require.ErrorIs(t, ErrorOf(other.Addr()), core.ErrClosed)
		Free(t, other)
	})
}

func TestCopyWorksBetweenAnyTwoDevices(t *testing.T) {
	const size = MiB + 3
	want := Pattern(1, size)
	OnEachSpawned(t, 16*MiB, func(t *testing.T, from *actors.Device) {
		src := Alloc(t, from, size)
		Write(t, src, want)
		OnEachSpawned(t, 16*MiB, func(t *testing.T, to *actors.Device) {
			dst := Alloc(t, to, size+1, actors.Zeroed())
			require.ErrorIs(t, actors.Copy(Background, src, dst), core.ErrInvalid)
			require.ErrorIs(t, actors.Copy(Ended(), dst, src), context.Canceled)
			require.NoError(t, actors.Copy(Background, dst, src))
			require.True(t, bytes.Equal(append(want[:size:size], 0), Contents(t, dst)))
			Free(t, dst)
		})
		Free(t, src)
	})
}

func TestCopyMayOverlap(t *testing.T) {
	const size, shift = 5 * MiB, 1001
	OnEachSpawned(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		b, want := Alloc(t, dev, size+shift), Pattern(1, size+shift)
		Write(t, b, want)
		low, high := Must(b.Slice(0, size)).In(t), Must(b.Slice(shift, size)).In(t)
		require.NoError(t, actors.Copy(Background, high, low))
		require.True(t, bytes.Equal(want[:size], Contents(t, high)))
		require.NoError(t, actors.Copy(Background, low, high))
		require.True(t, bytes.Equal(want[:size], Contents(t, low)))
		Free(t, b)
	})
}

func TestGigabyteCopyHoldsUpNobodyAndPinsItsBlocks(t *testing.T) {
	reading := NewBarrier("ReadAt")
	dev := leaktest.Device(t, HookPager(devices.Sim(2*GiB+2*MiB), reading.Hook))
	dst, src := Alloc(t, dev, GiB), Alloc(t, dev, GiB)
	ctx, cancel := context.WithCancel(Background)
	copied := Async(func() error { return actors.Copy(ctx, dst, src) })
	Receive(t, reading.Reached)

	for range 1000 {
		Free(t, Alloc(t, dev, MiB))
	}
	Free(t, dst, src)
	waiter := dev.AllocFuture(Background, 2*GiB)
	require.NoError(t, dev.Flush(Background))
	require.EqualValues(t, 2*GiB, Stats(t, dev).Reserved)
	require.False(t, IsDone(waiter.Done()))

	cancel()
	reading.Open()
	require.ErrorIs(t, Receive(t, copied), context.Canceled)
	Receive(t, waiter.Done())
	Free(t, Must(waiter.Result()).In(t))
}

func TestWarmCallsMakeNoHeapAllocation(t *testing.T) {
	dev := Must(actors.SpawnDevice(nil, devices.Host())).In(t)
	RequireNoHeapAllocation(t, func() {
		b, _ := dev.TryAlloc(4096, actors.Tagged("warm"), actors.AlignedTo(512), actors.Zeroed())
		_, _ = b.Bytes()
		_ = b.Free()
		b, _ = dev.Alloc(Background, 100)
		_ = b.Free()
	})
	require.EqualValues(t, 4096, Stats(t, dev).PeakAllocated)
	require.NoError(t, dev.Close(Background))
}
