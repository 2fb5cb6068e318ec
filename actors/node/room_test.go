package node

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestStalledConnectionsLeaveOthersAPlace(t *testing.T) {
	var r room
	var stalled []*user
	var got []int
	for connection := range uint64(8) {
		u := r.enter(flow{connection, readMethod})
		stalled, got = append(stalled, u), append(got, u.borrow(1000))
	}
	require.Equal(t, []int{32, 16, 8, 4, 2, 1, 1, 0}, got)

	last, beside := stalled[7], r.enter(flow{7, readMethod})
	require.NoError(t, last.awaitPlace(t.Context()))
	require.ErrorIs(t, beside.awaitPlace(Ended()), context.Canceled)
	last.giveBack()
	require.NoError(t, beside.awaitPlace(t.Context()))

	for _, u := range append(stalled, beside) {
		u.leave()
		u.giveBack() // gRPC may free a frame after its stream has ended
	}
	require.Zero(t, r.borrowed)
	require.Empty(t, r.accounts)
}

func TestTransfersOfOneConnectionSplitItsPlaces(t *testing.T) {
	var r room
	first := r.enter(flow{1, writeMethod})
	first.borrow(1000)
	second := r.enter(flow{1, writeMethod})
	for range 32 {
		first.giveBack()
		first.borrow(1)
		second.borrow(1000)
	}
	require.Equal(t, []int{17, 15}, []int{first.borrowed, second.borrowed})
}
