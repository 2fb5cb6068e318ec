package ledger

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestStaleKeyNeverComesBackToLife(t *testing.T) {
	l := New()
	block, _ := l.Add()
	l.Pin(block)
	first := l.Issue(block, Note{}, 0)
	l.Retire(first)
	l.handles[first.Slot()].generation = math.MaxUint32 - 3 // as after two billion more uses

	stale := []Key{first, 0}
	for range 5 {
		key := l.Issue(block, Note{}, 0)
		require.Equal(t, block, l.Find(key))
		for _, old := range stale {
			require.Zero(t, l.Find(old))
		}
		l.Retire(key)
		stale = append(stale, key)
	}
}

func TestNotesGoWithTheirLastHandle(t *testing.T) {
	l := New()
	id, block := l.Add()
	block.Size = 10
	keys := []Key{l.Issue(id, Note{Tag: "a"}, 1), l.Issue(id, Note{Tag: "b"}, 1), l.Issue(id, Note{Tag: "b"}, 2)}
	require.Equal(t, `"b" 20, "a" 10`, l.LargestTags())
	for _, key := range keys {
		l.Retire(key)
	}
	require.Empty(t, l.notes.ids)
	require.Zero(t, l.Owned(1)|l.Owned(2))
}
