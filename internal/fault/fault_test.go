package fault

import (
	"io"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
)

func TestEveryWayToFailBecomesOneOfOurErrors(t *testing.T) {
	place := core.Place{Kind: "sim"}
	require.NoError(t, Shield(place, func() error { return nil }))
	require.Same(t, core.ErrTooLarge, Shield(place, func() error { return core.ErrTooLarge }))
	for want, work := range map[string]func() error{
		"sim:0: EOF":          func() error { return io.EOF },
		"panic: boom":         func() error { panic("boom") },
		"ended its goroutine": func() error { runtime.Goexit(); return nil },
	} {
		err := Shield(place, work)
		require.ErrorIs(t, err, core.ErrDevice)
		require.ErrorContains(t, err, want)
	}
	require.ErrorIs(t, Call(place, func() error { panic("boom") }), core.ErrDevice)
}
