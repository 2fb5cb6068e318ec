package tests

// The scenarios of Cambricon easydk's tests for its buffers and its memory pool.

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

const easydkLength = 20 * 100 * 16

func TestEasydkBuffer(t *testing.T) {
	OnEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		place := d.Info().Place
		cpu, card := leaktest.Device(t, devices.Host(devices.WithIndex(1))), leaktest.Device(t, d)
		in, out := Must(cpu.Lazy(easydkLength)).In(t), Must(cpu.Lazy(easydkLength)).In(t)
		require.Equal(t, "host:1", in.Place().String())
		for times := 99; times > 0; times-- {
			size := 170 * times
			src, dst := Must(card.Lazy(size)).In(t), Must(card.Lazy(size)).In(t)
			for _, b := range []actors.Buffer{src, dst} {
				require.False(t, b.HasMemory())
				require.NotZero(t, Must(b.Addr()).In(t))
				require.True(t, b.HasMemory())
				require.Equal(t, place, b.Place())
			}
			want := Pattern(uint64(times), size)
			Write(t, in, want)
			require.NoError(t, actors.Copy(Background, src, Must(in.Slice(0, size)).In(t)))
			require.NoError(t, actors.Copy(Background, dst, src))
			require.NoError(t, actors.Copy(Background, out, dst))
			require.Equal(t, want, Contents(t, out)[:size])
			Free(t, src, dst)
		}
		Free(t, in, out)
	})
}

func TestEasydkMemoryPool(t *testing.T) {
	const count = 6
	OnEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		dev := leaktest.Device(t, d)
		config := pool.Config{Size: easydkLength, Keep: 0, Max: count}
		p := SpawnPool(t, dev, config)

		var held []actors.Buffer
		for range count {
			held = append(held, Must(p.Request(Background)).In(t))
		}
		ctx, cancel := context.WithTimeout(Background, 10*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, ErrorOf(p.Request(ctx)), context.DeadlineExceeded)
		Free(t, held...)
		Free(t, Must(p.Request(Background)).In(t))

		doomed := SpawnPool(t, dev, config)
		var freed atomic.Bool
		requested := make(chan struct{})
		holder := Async(func() error {
			b := Must(doomed.Request(Background)).In(t)
			close(requested)
			Eventually(t, "Close begins", func() bool { return errors.Is(TryAndFree(doomed), core.ErrClosed) })
			freed.Store(true)
			return b.Free()
		})
		<-requested
		require.NoError(t, doomed.Close(Background))
		require.True(t, freed.Load(), "Close returned while a buffer was out")
		require.NoError(t, Receive(t, holder))

		for times := 99; times > 0; times-- {
			var src, dst actors.Buffer
			require.False(t, src.HasMemory() || dst.HasMemory())
			src, dst = Must(p.Request(Background)).In(t), Must(p.Request(Background)).In(t)
			require.True(t, src.HasMemory() && dst.HasMemory())
			want := Pattern(uint64(times), easydkLength)
			Write(t, src, want)
			require.NoError(t, actors.Copy(Background, dst, src))
			require.Equal(t, want, Contents(t, dst))
			Free(t, src, dst)
		}
	})
}
