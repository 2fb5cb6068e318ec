package tests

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
)

func requireUnusable(t *testing.T, b actors.Buffer, want error) {
	t.Helper()
	require.False(t, b.HasMemory())
	for i, err := range []error{
		errorOf(b.Bytes()), errorOf(b.Addr()), errorOf(b.Slice(0, 0)), errorOf(b.Retain()), errorOf(b.Give(nil)),
		errorOf(b.ReadAt(make([]byte, 1), 0)), errorOf(b.WriteAt(make([]byte, 1), 0)), errorOf(actors.View[int8](b)),
		actors.Copy(background, b, b), b.Free(),
	} {
		require.ErrorIs(t, err, want, "call %d", i)
	}
}

func TestStaleAndZeroBuffersRefuseEverything(t *testing.T) {
	requireUnusable(t, actors.Buffer{}, core.ErrInvalid)
	onEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		stale := alloc(t, dev, 100)
		free(t, must(stale.Slice(10, 10)).in(t))
		successor := alloc(t, dev, 100)
		requireUnusable(t, stale, core.ErrFreed)
		moved := must(successor.Give(nil)).in(t)
		requireUnusable(t, successor, core.ErrFreed)
		free(t, moved)
		require.NoError(t, dev.Close(background))
		requireUnusable(t, moved, core.ErrFreed)
	})
}

func TestBuffersAreReadersAndWriters(t *testing.T) {
	onEachSpawned(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		b, want := alloc(t, dev, 300), pattern(1, 300)
		write(t, b, want)
		require.NoError(t, iotest.TestReader(io.NewSectionReader(b, 0, 300), want))

		n, err := b.ReadAt(make([]byte, 20), 290)
		require.Equal(t, 10, n)
		require.Equal(t, io.EOF, err)
		require.Equal(t, io.EOF, errorOf(b.ReadAt(make([]byte, 1), 1<<62)))
		require.ErrorIs(t, errorOf(b.ReadAt(make([]byte, 1), -1)), core.ErrInvalid)
		require.ErrorIs(t, errorOf(b.WriteAt(make([]byte, 20), 290)), core.ErrInvalid)
		require.Equal(t, want[150:160], contents(t, must(must(b.Slice(100, 100)).in(t).Slice(50, 10)).in(t)))
		require.Equal(t, want, contents(t, b))
		free(t, b)
	})
}

func TestBytesAndViewsAreTheMemoryItself(t *testing.T) {
	onEach(t, []deviceMaker{onHost, onHeap}, func(t *testing.T, d devices.Device) {
		b := alloc(t, leaktest.Device(t, d), 24, actors.Zeroed())
		must(actors.View[uint64](b)).in(t)[1] = 1<<64 - 1
		p := must(must(b.Slice(8, 8)).in(t).Bytes()).in(t)
		require.Equal(t, bytes.Repeat([]byte{0xff}, 8), p)
		require.Equal(t, 8, cap(p))
		require.ErrorIs(t, errorOf(actors.View[float32](must(b.Slice(1, 8)).in(t))), core.ErrInvalid)
		require.ErrorIs(t, errorOf(actors.View[float32](must(b.Slice(0, 7)).in(t))), core.ErrInvalid)
		free(t, b)
	})
	lazy := must(leaktest.Device(t, devices.Sim(GiB)).Lazy(8)).in(t)
	require.ErrorIs(t, errorOf(lazy.Bytes()), core.ErrNotHost)
	require.False(t, lazy.HasMemory())
	free(t, lazy)
}

func TestRetainedMemoryOutlivesTheFirstHandle(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(2*MiB))
	first := alloc(t, dev, 2*MiB)
	write(t, first, []byte("abcdef"))
	second := must(must(first.Slice(2, 3)).in(t).Retain()).in(t)
	require.Len(t, must(dev.Live(background)).in(t), 2)
	free(t, first)
	require.Equal(t, 1, stats(t, dev).Buffers)
	require.Equal(t, "cde", string(contents(t, second)))
	require.Equal(t, second, must(dev.Buffer(second.Handle())).in(t))
	free(t, second)
	require.Zero(t, stats(t, dev).Allocated)
}

func TestZeroedClearsWhatTheLastHolderLeft(t *testing.T) {
	const size = 2*MiB + 5
	onEachSpawned(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		for _, get := range []func() (actors.Buffer, error){
			func() (actors.Buffer, error) { return dev.TryAlloc(size, actors.Zeroed()) },
			func() (actors.Buffer, error) { return dev.AllocFuture(background, size, actors.Zeroed()).Result() },
			func() (actors.Buffer, error) { return dev.Lazy(size, actors.Zeroed()) },
		} {
			dirty := alloc(t, dev, size)
			write(t, dirty, pattern(1, size))
			free(t, dirty)
			b := must(get()).in(t)
			write(t, b, []byte{1})
			require.Equal(t, size-1, bytes.Count(contents(t, b), []byte{0}))
			free(t, b)
		}
	})
}

func TestLazyMemoryComesOnFirstWrite(t *testing.T) {
	onEachSpawned(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		lazy, other := must(dev.Lazy(4*MiB)).in(t), must(dev.Lazy(10)).in(t)
		require.ErrorIs(t, errorOf(lazy.ReadAt(make([]byte, 1), 0)), core.ErrInvalid)
		require.ErrorIs(t, actors.Copy(background, lazy, other), core.ErrInvalid)
		require.Zero(t, stats(t, dev).Reserved)

		full := alloc(t, dev, 1)
		require.ErrorIs(t, errorOf(lazy.Addr()), core.ErrOutOfMemory)
		free(t, full)
		write(t, must(lazy.Slice(5, 1)).in(t), []byte{9})
		require.EqualValues(t, 4*MiB, stats(t, dev).Allocated)
		free(t, lazy)

		require.Error(t, dev.Close(ended()))
		require.ErrorIs(t, errorOf(other.Addr()), core.ErrClosed)
		free(t, other)
	})
}

func TestCopyWorksBetweenAnyTwoDevices(t *testing.T) {
	const size = MiB + 3
	want := pattern(1, size)
	onEachSpawned(t, 16*MiB, func(t *testing.T, from *actors.Device) {
		src := alloc(t, from, size)
		write(t, src, want)
		onEachSpawned(t, 16*MiB, func(t *testing.T, to *actors.Device) {
			dst := alloc(t, to, size+1, actors.Zeroed())
			require.ErrorIs(t, actors.Copy(background, src, dst), core.ErrInvalid)
			require.ErrorIs(t, actors.Copy(ended(), dst, src), context.Canceled)
			require.NoError(t, actors.Copy(background, dst, src))
			require.True(t, bytes.Equal(append(want[:size:size], 0), contents(t, dst)))
			free(t, dst)
		})
		free(t, src)
	})
}

func TestCopyMayOverlap(t *testing.T) {
	const size, shift = 5 * MiB, 1001
	onEachSpawned(t, 16*MiB, func(t *testing.T, dev *actors.Device) {
		b, want := alloc(t, dev, size+shift), pattern(1, size+shift)
		write(t, b, want)
		low, high := must(b.Slice(0, size)).in(t), must(b.Slice(shift, size)).in(t)
		require.NoError(t, actors.Copy(background, high, low))
		require.True(t, bytes.Equal(want[:size], contents(t, high)))
		require.NoError(t, actors.Copy(background, low, high))
		require.True(t, bytes.Equal(want[:size], contents(t, low)))
		free(t, b)
	})
}

func TestGigabyteCopyHoldsUpNobodyAndPinsItsBlocks(t *testing.T) {
	reading := newBarrier("ReadAt")
	dev := leaktest.Device(t, hookPager(devices.Sim(2*GiB+2*MiB), reading.hook))
	dst, src := alloc(t, dev, GiB), alloc(t, dev, GiB)
	ctx, cancel := context.WithCancel(background)
	copied := async(func() error { return actors.Copy(ctx, dst, src) })
	receive(t, reading.reached)

	for range 1000 {
		free(t, alloc(t, dev, MiB))
	}
	free(t, dst, src)
	waiter := dev.AllocFuture(background, 2*GiB)
	require.NoError(t, dev.Flush(background))
	require.EqualValues(t, 2*GiB, stats(t, dev).Reserved)
	require.False(t, isDone(waiter.Done()))

	cancel()
	reading.open()
	require.ErrorIs(t, receive(t, copied), context.Canceled)
	receive(t, waiter.Done())
	free(t, must(waiter.Result()).in(t))
}

func TestWarmCallsMakeNoHeapAllocation(t *testing.T) {
	dev := must(actors.SpawnDevice(nil, devices.Host())).in(t)
	require.Zero(t, testing.AllocsPerRun(100, func() {
		b, _ := dev.TryAlloc(4096, actors.Tagged("warm"), actors.AlignedTo(512), actors.Zeroed())
		_, _ = b.Bytes()
		_ = b.Free()
		b, _ = dev.Alloc(background, 100)
		_ = b.Free()
	}))
	require.EqualValues(t, 4096, stats(t, dev).PeakAllocated)
	require.NoError(t, dev.Close(background))
}
