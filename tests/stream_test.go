package tests

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/pool"
)

var streamDevices = []deviceMaker{onSim, onFake, onFakeWithoutPages, onCard}

func newStream(t testing.TB, dev *actors.Device) *actors.Stream {
	t.Helper()
	return must(dev.NewStream()).in(t)
}

func finish(t testing.TB, s *actors.Stream) {
	t.Helper()
	fence := must(s.Fence()).in(t)
	receive(t, fence.Done())
	require.NoError(t, fence.Err())
}

func nothing(uintptr) error { return nil }

func TestStreamsKeepOrderAcrossEveryKindOfMemory(t *testing.T) {
	const size = 4*MiB + 1
	onEach(t, streamDevices, func(t *testing.T, d devices.Device) {
		card, host, other := leaktest.Device(t, d), leaktest.Device(t, devices.Heap()), leaktest.Device(t, onMinimal.open(t))
		pooled, shifted := spawnPool(t, card, pool.Config{Size: size, Max: 1}), alloc(t, card, size+9)
		chain := []actors.Buffer{
			alloc(t, host, size), must(card.Lazy(size, actors.Zeroed())).in(t), request(t, pooled), alloc(t, other, size),
			must(must(shifted.Slice(0, size)).in(t).Retain()).in(t), must(shifted.Slice(9, size)).in(t),
			alloc(t, card, size), alloc(t, host, size),
		}
		want := pattern(1, size)
		write(t, chain[0], want)
		streams := [2]*actors.Stream{newStream(t, card), newStream(t, card)}
		for i := range len(chain) - 1 {
			s := streams[i/2%2]
			require.NoError(t, s.After(must(streams[1-i/2%2].Fence()).in(t)))
			require.NoError(t, s.Copy(chain[i+1], chain[i]))
			free(t, chain[i])
		}
		for _, s := range streams {
			require.NoError(t, s.Close(background))
		}
		require.Zero(t, stats(t, card).Buffers)
		require.True(t, bytes.Equal(want, contents(t, chain[len(chain)-1])))
		free(t, chain[len(chain)-1])
	})
}

func TestSimReallyDefersWorkAndPinsItsBuffers(t *testing.T) {
	onFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		s, src, dst := newStream(t, dev), alloc(t, dev, 2*MiB), alloc(t, dev, 2*MiB, actors.Zeroed())
		write(t, src, []byte{7})
		part := must(src.Slice(0, 1)).in(t)
		require.NoError(t, s.Copy(dst, part))
		free(t, part)
		require.NoError(t, dev.Flush(background))
		require.Zero(t, contents(t, dst)[0])
		require.ErrorIs(t, errorOf(dev.TryAlloc(1)), core.ErrOutOfMemory)

		successor := must(dev.Alloc(background, 1)).in(t) // nothing but the end of the work wakes this
		require.EqualValues(t, 7, contents(t, dst)[0])
		free(t, dst, successor)
	})
}

func TestLaunchThatFailsOrPanicsStillPins(t *testing.T) {
	onFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		s := newStream(t, dev)
		for _, run := range []func(actors.Buffer){
			func(b actors.Buffer) {
				require.Equal(t, errInjected, s.Run(func(uintptr) error { return errInjected }, b))
			},
			func(b actors.Buffer) {
				require.Panics(t, func() { _ = s.Run(func(uintptr) error { panic("boom") }, b) })
			},
		} {
			b := alloc(t, dev, 1)
			run(b)
			free(t, b)
			synctest.Wait()
			require.Equal(t, 1, stats(t, dev).Buffers)
			finish(t, s)
			require.Zero(t, stats(t, dev).Buffers)
		}
	})
}

func TestStreamsRefuseBadCalls(t *testing.T) {
	require.ErrorIs(t, errorOf(leaktest.Device(t, devices.Host()).NewStream()), core.ErrInvalid)
	onFakeClock(t, GiB, func(t *testing.T, dev *actors.Device) {
		s, small, large, stale := newStream(t, dev), alloc(t, dev, 1), alloc(t, dev, 2), alloc(t, dev, 1)
		free(t, stale)
		require.ErrorIs(t, s.Copy(small, large), core.ErrInvalid)
		require.ErrorIs(t, s.Run(func(uintptr) error { panic("launched") }, small, stale), core.ErrFreed)
		require.ErrorIs(t, s.Run(nil), core.ErrInvalid)
		require.ErrorIs(t, s.After(nil), core.ErrInvalid)
		require.NoError(t, s.Copy(large, small))
		free(t, small, large)

		require.ErrorIs(t, s.Close(ended()), context.Canceled)
		require.ErrorIs(t, s.Run(nothing), core.ErrClosed)
		require.NoError(t, s.Close(background))
		require.Zero(t, stats(t, dev).Buffers)

		left := newStream(t, dev)
		require.NoError(t, dev.Close(background))
		require.ErrorIs(t, errorOf(left.Fence()), core.ErrClosed)
		require.ErrorIs(t, errorOf(dev.NewStream()), core.ErrClosed)
	})
}

func TestErrorOfQueuedWorkReachesLaterFences(t *testing.T) {
	broken := leaktest.Device(t, &hooked{Device: devices.Sim(GiB), before: func(method string) error {
		return map[string]error{"ReadAt": errInjected}[method]
	}})
	dev := leaktest.Device(t, devices.Sim(GiB))
	s, dst, src := newStream(t, dev), alloc(t, dev, 1), alloc(t, broken, 1)
	require.NoError(t, s.Copy(dst, src))
	free(t, dst, src)
	fence, err := s.Fence()
	if err == nil {
		receive(t, fence.Done())
		err = fence.Err()
	}
	require.ErrorIs(t, err, core.ErrDevice)
	require.ErrorIs(t, s.Close(background), errInjected)
}
