package handle

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
)

type refusingIssuer struct{ Issuer }

func (refusingIssuer) Free(ledger.Key) error { return core.ErrDevice }

func TestHandleOfAClosedIssuerNeverReachesItsSuccessor(t *testing.T) {
	place := core.Place{Kind: "test"}
	closed := Register(refusingIssuer{}, place, false, Direct{})
	closed.Unregister()
	successor := Register(refusingIssuer{}, place, false, Direct{})
	defer successor.Unregister()
	require.Equal(t, uint32(closed), uint32(successor), "the slot is used again")

	require.ErrorIs(t, Whole(closed, 1, 8).Free(), core.ErrFreed)
	require.Equal(t, place, Whole(closed, 1, 8).Place())
	require.ErrorIs(t, Whole(successor, 1, 8).Free(), core.ErrDevice)
}
