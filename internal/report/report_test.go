package report

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
)

func TestHoldersCountEachBlockOnceAndLeaveOutThoseOfPools(t *testing.T) {
	books, a := ledger.New(), ledger.Note{Tag: "a"}
	for _, b := range []ledger.Block{{Size: 10}, {Size: 100, Lazy: true}, {Size: 1000, ForPool: true}} {
		id, block := books.Add()
		*block = b
		books.Issue(id, a, 0)
		books.Issue(id, a, 0)
	}
	all := Selection{
		Ledger: &books, Covers: func(*ledger.Block) bool { return true },
		Label: func(_ ledger.Key, tag string) string { return tag }, Budget: func(*ledger.Block) string { return "" },
	}
	require.Equal(t, []Holder{{Note: a, Buffers: 4, Bytes: 10}}, all.Holders())
	require.Len(t, all.Holdings(core.Place{}), 4)
}
