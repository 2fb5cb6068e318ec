package transfer_test

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/internal/transfer"
)

func TestCopyThatOverlapsIsAMoveInEitherDirection(t *testing.T) {
	const size = 3 * MiB // several steps
	OnEach(t, []DeviceMaker{OnHeap, OnSim, OnMinimal}, func(t *testing.T, d devices.Device) {
		block := Must(d.Alloc(size)).In(t)
		whole, want, got := transfer.Region{Medium: d, Addr: block.Addr, Size: size}, Pattern(1, size), make([]byte, size)
		require.NoError(t, transfer.Write(Background, whole, want))
		for _, offsets := range [][2]int{{7, 0}, {0, 9}} {
			to, from := offsets[0], offsets[1]
			require.NoError(t, transfer.Copy(Background, whole.Slice(to, size-9), whole.Slice(from, size-9)))
			copy(want[to:], want[from:][:size-9])
		}
		require.NoError(t, transfer.Zero(whole.Slice(1, 2*MiB)))
		clear(want[1:][:2*MiB])
		require.NoError(t, transfer.Read(Background, got, whole))
		require.True(t, bytes.Equal(want, got))
		require.ErrorIs(t, transfer.Read(Ended(), got, whole), context.Canceled)
		require.NoError(t, errors.Join(d.Free(block), d.Close()))
	})
}
