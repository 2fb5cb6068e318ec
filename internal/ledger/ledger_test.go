package ledger

import (
	"maps"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/allot/allot/internal/testdata/seeded"
)

func TestStaleKeyNeverComesBackToLife(t *testing.T) {
	l := New()
	block, _ := l.Add()
	l.Issue(block, Note{}, 0) // keeps the block
	first := l.Issue(block, Note{}, 0)
	l.Retire(first)
	l.handles.At(first.Slot()).generation = math.MaxUint32 - 3 // as after two billion more uses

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
	require.Equal(t, `"b" 20, "a" 10`, l.LargestTags().String())
	for _, key := range keys {
		l.Retire(key)
	}
	require.Empty(t, l.notes.ids)
	require.Zero(t, l.Owned(1)|l.Owned(2))
}

func TestLedgerAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type issued struct {
			block BlockID
			note  Note
			owner Owner
		}
		l, live, holds := New(), map[Key]issued{}, map[BlockID]int{}
		var stale []Key
		var pins []BlockID
		issue := func(t *rapid.T, block BlockID) {
			h := issued{block, Note{Tag: rapid.SampledFrom([]string{"", "a", "b"}).Draw(t, "tag")}, Owner(rapid.IntRange(0, 3).Draw(t, "owner"))}
			live[l.Issue(block, h.note, h.owner)] = h
			holds[block]++
		}
		anyLive := func(t *rapid.T) Key {
			if len(live) == 0 {
				t.Skip()
			}
			return rapid.SampledFrom(slices.Sorted(maps.Keys(live))).Draw(t, "key")
		}
		release := func(t *rapid.T, block BlockID, spent bool) {
			holds[block]--
			require.Equal(t, holds[block] == 0, spent)
			maps.DeleteFunc(holds, func(_ BlockID, n int) bool { return n == 0 })
		}
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) {
				id, block := l.Add()
				require.NotContains(t, holds, id)
				block.Size = rapid.IntRange(1, 100).Draw(t, "size")
				issue(t, id)
			},
			"retain": func(t *rapid.T) { issue(t, live[anyLive(t)].block) },
			"pin": func(t *rapid.T) {
				block := live[anyLive(t)].block
				l.Pin(block)
				pins = append(pins, block)
				holds[block]++
			},
			"unpin": func(t *rapid.T) {
				if len(pins) == 0 {
					t.Skip()
				}
				release(t, pins[0], l.Unpin(pins[0]))
				pins = pins[1:]
			},
			"retire": func(t *rapid.T) {
				key := anyLive(t)
				owner, spent := l.Retire(key)
				require.Equal(t, live[key].owner, owner)
				release(t, live[key].block, spent)
				delete(live, key)
				stale = append(stale, key)
			},
			"": func(t *rapid.T) {
				require.NoError(t, l.Check())
				require.Equal(t, len(holds), l.Held())
				for key, h := range live {
					require.Equal(t, h.block, l.Find(key))
					require.Equal(t, h.note, l.Note(key))
				}
				for _, key := range stale {
					require.Zero(t, l.Find(key))
				}
			},
		})
	})
}

func TestCheckFindsBrokenBooks(t *testing.T) {
	for name, spoil := range map[string]func(*Ledger, Key){
		"a count of handles": func(l *Ledger, k Key) { l.Block(l.Find(k)).handles++ },
		"an owner's list":    func(l *Ledger, _ Key) { *l.owned.At(1) = 0 },
		"the bytes of a tag": func(l *Ledger, k Key) { l.Block(l.Find(k)).Size++ },
	} {
		l := New()
		block, _ := l.Add()
		spoil(&l, l.Issue(block, Note{Tag: "a"}, 1))
		require.Error(t, l.Check(), name)
	}
}

func TestABookmarkMeetsWhatTheOwnerHadAndStillHas(t *testing.T) {
	l := New()
	block, _ := l.Add()
	issue := func() Key { return l.Issue(block, Note{}, 1) }
	keys := []Key{issue(), issue(), issue(), issue()}
	first, second := l.Bookmark(1), l.Bookmark(1)
	require.Equal(t, keys[3], l.Owned(1), "a bookmark is no handle")
	later := issue()

	require.Equal(t, keys[3], l.NextOwned(second))
	l.Retire(keys[3])
	l.SetOwner(keys[2], 2)
	require.NoError(t, l.Check())
	for _, mark := range []Bookmark{first, second} {
		require.Equal(t, []Key{keys[1], keys[0], 0}, []Key{l.NextOwned(mark), l.NextOwned(mark), l.NextOwned(mark)})
	}
	require.Equal(t, later, l.Owned(1))
	require.NoError(t, l.Check())
}

func TestTheFirstSearchByAddressTakesShortSteps(t *testing.T) {
	l := New()
	lendAt := func(addr uintptr) Key {
		id, block := l.Add()
		block.Memory.Addr = addr
		return l.Issue(id, Note{}, 0)
	}
	var keys []Key
	for addr := range uintptr(3 * indexedAtOnce) {
		keys = append(keys, lendAt(1+addr))
	}
	for _, key := range keys[:len(keys)-1] {
		l.Retire(key)
	}
	for steps := 1; ; steps++ {
		require.Less(t, steps, 20, "the search never ends")
		key, isSure := l.PrimaryAt(3*indexedAtOnce, (*Block).Addr)
		if isSure {
			require.Greater(t, steps, 3)
			require.Equal(t, keys[len(keys)-1], key)
			return
		}
		for range indexedAtOnce * 3 / 4 { // other callers, between the steps
			l.Retire(lendAt(1))
		}
	}
}
