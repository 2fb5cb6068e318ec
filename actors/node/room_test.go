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
	require.Equal(t, []int{32, 7, 1, 0, 0, 0, 0, 0}, got)
	require.True(t, r.isCrowded())

	last, beside := stalled[7], r.enter(flow{7, readMethod})
	require.Equal(t, smallFrameSize, Must(last.awaitPlace(t.Context())).In(t))
	require.ErrorIs(t, ErrorOf(beside.awaitPlace(Ended())), context.Canceled)
	last.giveBack()
	require.NoError(t, ErrorOf(beside.awaitPlace(t.Context())))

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
	require.Equal(t, 32, first.borrowed+second.borrowed)
	require.InDelta(t, first.borrowed, second.borrowed, 4)
}
