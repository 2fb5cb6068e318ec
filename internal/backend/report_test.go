package backend

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/internal/ledger"
)

func TestTallyDividesABlockAmongItsHandlesAndKeepsHoldsApart(t *testing.T) {
	var r Report
	tally := NewTally(&r)
	first, leaked := Hold{Note: ledger.Note{Tag: "first"}}, Hold{Note: ledger.Note{Tag: "leaked"}}
	freed := Hold{Note: first.Note, Freed: true}
	early, late := time.Unix(1, 0), time.Unix(2, 0)
	for _, h := range []ListedHandle{
		{Holding: Holding{Size: 11, Hold: first, Since: late}, Block: 1, Handles: 2, NoteNumber: 1},
		{Holding: Holding{Size: 11, Hold: leaked}, Block: 1, Handles: 2, NoteNumber: 2},
		{Holding: Holding{Size: 1000, Hold: freed}, Block: 3, NoteNumber: 1},
		{Holding: Holding{Size: 100, Hold: first, Since: early}, Block: 2, Handles: 1, NoteNumber: 1, Lazy: true},
	} {
		tally.Add(&h)
	}
	require.Equal(t, []Holder{
		{Hold: first, Buffers: 2, Bytes: 6, Since: early}, {Hold: leaked, Buffers: 1, Bytes: 5}, {Hold: freed, Buffers: 1, Bytes: 1000},
	}, r.Holders)
}

func TestSampleHasEachReasonBeforeItRepeatsOne(t *testing.T) {
	waiters := append(slices.Repeat([]Waiter{{Reason: "crowd"}}, 1000), Waiter{Reason: "other"})
	require.Equal(t, waiters[len(waiters)-MostWaiters:], Sample(waiters))
}
