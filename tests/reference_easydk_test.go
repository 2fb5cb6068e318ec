package tests

// The scenarios of Cambricon easydk's tests for its buffers and its memory pool.

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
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
