package stream_test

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
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

var streamDevices = []DeviceMaker{OnSim, OnFake, OnFakeWithoutPages, OnCard}

func TestStreamsKeepOrderAcrossEveryKindOfMemory(t *testing.T) {
	const size = 4*MiB + 1
	OnEach(t, streamDevices, func(t *testing.T, d devices.Device) {
		card, host, other := leaktest.Device(t, d), leaktest.Device(t, devices.Heap()), leaktest.Device(t, OnMinimal.Open(t))
		pooled, shifted := SpawnPool(t, card, pool.Config{Size: size, Max: 1}), Alloc(t, card, size+9)
		chain := []actors.Buffer{
			Alloc(t, host, size), Must(card.Lazy(size, actors.Zeroed())).In(t), Request(t, pooled), Alloc(t, other, size),
			Must(Must(shifted.Slice(0, size)).In(t).Retain()).In(t), Must(shifted.Slice(9, size)).In(t),
			Alloc(t, card, size), Alloc(t, host, size),
		}
		want := Pattern(1, size)
		Write(t, chain[0], want)
		streams := [2]*actors.Stream{NewStream(t, card), NewStream(t, card)}
		for i := range len(chain) - 1 {
			s := streams[i/2%2]
			require.NoError(t, s.After(Must(streams[1-i/2%2].Fence()).In(t)))
			require.NoError(t, s.Copy(chain[i+1], chain[i]))
			Free(t, chain[i])
		}
		for _, s := range streams {
			require.NoError(t, s.Close(Background))
		}
		require.Zero(t, Stats(t, card).Buffers)
		require.True(t, bytes.Equal(want, Contents(t, chain[len(chain)-1])))
		Free(t, chain[len(chain)-1])
	})
}

func TestSimReallyDefersWorkAndPinsItsBuffers(t *testing.T) {
	OnFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		s, src, dst := NewStream(t, dev), Alloc(t, dev, 2*MiB), Alloc(t, dev, 2*MiB, actors.Zeroed())
		Write(t, src, []byte{7})
		part := Must(src.Slice(0, 1)).In(t)
		require.NoError(t, s.Copy(dst, part))
		Free(t, part)
		require.NoError(t, dev.Flush(Background))
		require.ErrorIs(t, ErrorOf(dev.TryAlloc(1)), core.ErrOutOfMemory)

		successor := Must(dev.Alloc(Background, 1)).In(t) // nothing but the end of the work wakes this
		require.EqualValues(t, 7, Contents(t, dst)[0])
		Free(t, dst, successor)
	})
}

func TestLaunchThatFailsOrPanicsStillPins(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		s := NewStream(t, dev)
		for _, run := range []func(actors.Buffer){
			func(b actors.Buffer) {
				require.Equal(t, ErrInjected, s.Run(func(uintptr) error { return ErrInjected }, b))
			},
			func(b actors.Buffer) {
				require.Panics(t, func() { _ = s.Run(func(uintptr) error { panic("boom") }, b) })
			},
		} {
			b := Alloc(t, dev, 1)
			run(b)
			Free(t, b)
			synctest.Wait()
			require.Equal(t, 1, Stats(t, dev).Buffers)
			Finish(t, s)
			require.Zero(t, Stats(t, dev).Buffers)
		}
	})
}

func TestStreamsRefuseBadCalls(t *testing.T) {
	require.ErrorIs(t, ErrorOf(leaktest.Device(t, devices.Host()).NewStream()), core.ErrInvalid)
	OnFakeClock(t, GiB, func(t *testing.T, dev *actors.Device) {
		s, small, large, stale := NewStream(t, dev), Alloc(t, dev, 1), Alloc(t, dev, 2), Alloc(t, dev, 1)
		Free(t, stale)
		require.ErrorIs(t, s.Copy(small, large), core.ErrInvalid)
		require.ErrorIs(t, s.Run(func(uintptr) error { panic("launched") }, small, stale), core.ErrFreed)
		require.ErrorIs(t, s.Run(nil), core.ErrInvalid)
		require.ErrorIs(t, s.After(nil), core.ErrInvalid)
		require.NoError(t, s.Copy(large, small))
		Free(t, small, large)

		require.ErrorIs(t, s.Close(Ended()), context.Canceled)
		require.ErrorIs(t, s.Run(Nothing), core.ErrClosed)
		require.NoError(t, s.Close(Background))
		require.Zero(t, Stats(t, dev).Buffers)

		left := NewStream(t, dev)
		require.NoError(t, dev.Close(Background))
		require.ErrorIs(t, ErrorOf(left.Fence()), core.ErrClosed)
		require.ErrorIs(t, ErrorOf(dev.NewStream()), core.ErrClosed)
	})
}

func TestErrorOfQueuedWorkReachesLaterFences(t *testing.T) {
	broken := leaktest.Device(t, &Hooked{Device: devices.Sim(GiB), Before: func(method string) error {
		return map[string]error{"ReadAt": ErrInjected}[method]
	}})
	dev := leaktest.Device(t, devices.Sim(GiB))
	s, dst, src := NewStream(t, dev), Alloc(t, dev, 1), Alloc(t, broken, 1)
	require.NoError(t, s.Copy(dst, src))
	Free(t, dst, src)
	fence, err := s.Fence()
	if err == nil {
		Receive(t, fence.Done())
		err = fence.Err()
	}
	require.ErrorIs(t, err, core.ErrDevice)
	require.ErrorIs(t, s.Close(Background), ErrInjected)
}
