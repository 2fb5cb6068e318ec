package messages

import (
	"errors"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
)

func TestFailedMatchesWhatItsErrorMatched(t *testing.T) {
	for _, c := range codes {
		failed := NewFailed(1, errors.Join(c.meanings...))
		require.Equal(t, c.code, failed.Code)
		for _, meaning := range c.meanings {
			require.ErrorIs(t, failed, meaning)
		}
	}
	require.ErrorIs(t, NewFailed(1, io.EOF), core.ErrDevice)
	require.ErrorIs(t, &Failed{Code: 99}, core.ErrDevice)
	require.Equal(t, "a\uFFFD", NewFailed(1, errors.New("a\xff")).Error())
}
