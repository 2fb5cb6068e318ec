package backend

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/internal/ledger"
)

func TestTallyDividesABlockAmongItsHandlesAndLeavesOutThoseOfPools(t *testing.T) {
	var r Report
	tally := NewTally(&r)
	first, leaked := ledger.Note{Tag: "first"}, ledger.Note{Tag: "leaked"}
	for _, h := range []ListedHandle{
		{Holding: Holding{Size: 11, Note: first}, Block: 1, Handles: 2, NoteNumber: 1},
		{Holding: Holding{Size: 11, Note: leaked}, Block: 1, Handles: 2, NoteNumber: 2},
		{Holding: Holding{Size: 100, Note: first}, Block: 2, Handles: 1, NoteNumber: 1, Lazy: true},
		{Holding: Holding{Size: 1000, Note: first}, Block: 3, Handles: 1, NoteNumber: 1, ForPool: true},
	} {
		tally.Add(&h)
	}
	require.Equal(t, []Holder{{Note: first, Buffers: 2, Bytes: 6}, {Note: leaked, Buffers: 1, Bytes: 5}}, r.Holders)
}
