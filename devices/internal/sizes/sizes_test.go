package sizes

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
)

func TestRoundRefusesWhatCouldNeverFit(t *testing.T) {
	rounded, err := Round(core.Place{}, 1024, 257, 256)
	require.NoError(t, err)
	require.Equal(t, 512, rounded)
	_, err = Round(core.Place{}, 1024, -1, 256)
	require.ErrorIs(t, err, core.ErrInvalid)
	_, err = Round(core.Place{}, 1024, 1025, 256)
	require.ErrorIs(t, err, core.ErrOutOfMemory)
	_, err = Round(core.Place{}, math.MaxInt64, math.MaxInt, 256)
	require.ErrorIs(t, err, core.ErrOutOfMemory)
}
