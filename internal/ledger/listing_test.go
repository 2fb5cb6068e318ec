package ledger

import (
	"iter"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/allot/allot/internal/admission"
)

// tree gives a root, a share, a claim in that, and a claim beside it.
func tree() []*admission.Budget {
	root, share, inner, beside := new(admission.Budget), &admission.Budget{Slot: 1}, &admission.Budget{Slot: 2}, &admission.Budget{Slot: 3}
	queue := admission.NewQueue(root, admission.Config{Limit: 100})
	queue.OpenShare(share, root, 0, 100)
	queue.OpenClaim(inner, share, 100, false)
	queue.OpenClaim(beside, root, 100, false)
	return []*admission.Budget{root, share, inner, beside}
}

func lend(l *Ledger, in *admission.Budget) Key {
	id, block := l.Add()
	block.Budget, block.Size = in.Slot, 1
	key := l.Issue(id, Note{Tag: "tag"}, 0)
	l.Enroll(key, in)
	return key
}

func TestPagesListWhatLastsExactlyOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l, budgets := New(), tree()
		listed := rapid.SampledFrom(budgets).Draw(t, "listed")
		live, lasting := map[Key]bool{}, map[uint32]int{}
		change := func() {
			if len(live) == 0 || rapid.IntRange(0, 2).Draw(t, "step") > 0 {
				live[lend(&l, rapid.SampledFrom(budgets).Draw(t, "in"))] = true
				return
			}
			key := rapid.SampledFrom(slices.Sorted(maps.Keys(live))).Draw(t, "key")
			if rapid.Bool().Draw(t, "pinned") {
				l.Pin(l.Find(key))
			} else {
				delete(lasting, key.Slot())
			}
			l.Retire(key)
			delete(live, key)
		}
		for range 30 {
			change()
		}
		for key := range live {
			if budgets[l.Block(l.Find(key)).Budget].IsWithin(listed) {
				lasting[key.Slot()] = 0
			}
		}
		for from, more := 0, true; more; from += 3 {
			var page iter.Seq2[Key, BlockID]
			page, more = l.Page(listed, from, from+3)
			for key, id := range page {
				require.True(t, budgets[l.Block(id).Budget].IsWithin(listed))
				require.Equal(t, "tag", l.Note(key).Tag)
				if _, lasts := lasting[key.Slot()]; lasts {
					lasting[key.Slot()]++
				}
			}
			change()
		}
		for slot, times := range lasting {
			require.Equal(t, 1, times, "slot %d", slot)
		}
		require.NoError(t, l.Check())
	})
}

func TestATenantsPagesHoldNothingOfOthersOrOfThePast(t *testing.T) {
	l, budgets := New(), tree()
	var past []Key
	for range 1000 {
		lend(&l, budgets[0])
		lend(&l, budgets[3])
		past = append(past, lend(&l, budgets[2]))
	}
	for _, key := range past {
		id := l.Find(key)
		l.Pin(id)
		l.Retire(key)
		l.Unpin(id)
	}
	own := lend(&l, budgets[2])
	for _, in := range budgets[1:3] {
		page, more := l.Page(in, 0, 2)
		require.Equal(t, map[Key]BlockID{own: l.Find(own)}, maps.Collect(page))
		require.False(t, more)
	}
}
