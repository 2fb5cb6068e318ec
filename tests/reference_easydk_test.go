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
	"github.com/allot/allot/pool"
)

const easydkLength = 20 * 100 * 16

func TestEasydkBuffer(t *testing.T) {
	onEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		place := d.Info().Place
		cpu, card := leaktest.Device(t, devices.Host(devices.WithIndex(1))), leaktest.Device(t, d)
		in, out := must(cpu.Lazy(easydkLength)).in(t), must(cpu.Lazy(easydkLength)).in(t)
		require.Equal(t, "host:1", in.Place().String())
		for times := 99; times > 0; times-- {
			size := 170 * times
			src, dst := must(card.Lazy(size)).in(t), must(card.Lazy(size)).in(t)
			for _, b := range []actors.Buffer{src, dst} {
				require.False(t, b.HasMemory())
				require.NotZero(t, must(b.Addr()).in(t))
				require.True(t, b.HasMemory())
				require.Equal(t, place, b.Place())
			}
			want := pattern(uint64(times), size)
			write(t, in, want)
			require.NoError(t, actors.Copy(background, src, must(in.Slice(0, size)).in(t)))
			require.NoError(t, actors.Copy(background, dst, src))
			require.NoError(t, actors.Copy(background, out, dst))
			require.Equal(t, want, contents(t, out)[:size])
			free(t, src, dst)
		}
		free(t, in, out)
	})
}

func TestEasydkMemoryPool(t *testing.T) {
	const count = 6
	onEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		dev := leaktest.Device(t, d)
		config := pool.Config{Size: easydkLength, Keep: 0, Max: count}
		p := spawnPool(t, dev, config)

		var held []actors.Buffer
		for range count {
			held = append(held, must(p.Request(background)).in(t))
		}
		ctx, cancel := context.WithTimeout(background, 10*time.Millisecond)
		defer cancel()
		require.ErrorIs(t, errorOf(p.Request(ctx)), context.DeadlineExceeded)
		free(t, held...)
		free(t, must(p.Request(background)).in(t))

		doomed := spawnPool(t, dev, config)
		var freed atomic.Bool
		requested := make(chan struct{})
		holder := async(func() error {
			b := must(doomed.Request(background)).in(t)
			close(requested)
			eventually(t, "Close begins", func() bool { return errors.Is(tryAndFree(doomed), core.ErrClosed) })
			freed.Store(true)
			return b.Free()
		})
		<-requested
		require.NoError(t, doomed.Close(background))
		require.True(t, freed.Load(), "Close returned while a buffer was out")
		require.NoError(t, receive(t, holder))

		for times := 99; times > 0; times-- {
			var src, dst actors.Buffer
			require.False(t, src.HasMemory() || dst.HasMemory())
			src, dst = must(p.Request(background)).in(t), must(p.Request(background)).in(t)
			require.True(t, src.HasMemory() && dst.HasMemory())
			want := pattern(uint64(times), easydkLength)
			write(t, src, want)
			require.NoError(t, actors.Copy(background, dst, src))
			require.Equal(t, want, contents(t, dst))
			free(t, src, dst)
		}
	})
}
