package devices

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
)

func TestZeroValuesNeverPanic(t *testing.T) {
	for _, d := range []Device{Host(Option{}), Heap(Option{}), Sim(0, Option{})} {
		require.NoError(t, d.Free(core.Block{}))
		require.NoError(t, d.Close())
	}
	_, err := Sim(0).Alloc(1)
	require.ErrorIs(t, err, core.ErrOutOfMemory)
	_, err = File(t.TempDir(), 0, Option{})
	require.ErrorIs(t, err, core.ErrInvalid)
	require.ErrorIs(t, SimLaunch(0, nil), core.ErrInvalid)
}
