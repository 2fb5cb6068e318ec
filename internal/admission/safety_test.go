package admission

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/allot/allot/internal/testdata/seeded"
)

// canFinish tries every order in which claims could take all that they may need, and give everything back.
func canFinish(claims []*Budget, free int64) bool {
	for i, c := range claims {
		if (c.used.Bytes == 0 || c.remaining() <= free) && canFinish(slices.Delete(slices.Clone(claims), i, i+1), free+c.used.Bytes) {
			return true
		}
	}
	return len(claims) == 0
}

func TestAGrantIsAllowedExactlyIfEveryClaimCanStillFinish(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const limit = 40
		var root Budget
		q, claims := NewQueue(&root, Config{Limit: limit}), make([]*Budget, 5)
		for i := range claims {
			claims[i] = new(Budget)
			q.OpenClaim(claims[i], &root, rapid.Int64Range(1, limit).Draw(t, "most"), false)
		}
		anyBudget := func(t *rapid.T) *Budget {
			return append(claims, &root)[rapid.IntRange(0, len(claims)).Draw(t, "budget")]
		}
		change := func(b *Budget, size int64) { // of a source that wastes nothing
			if size > 0 {
				q.Charge(b, Lent{Size: size, Worst: size}, nil)
			} else {
				q.Credit(b, Lent{Size: -size, Worst: -size}, Mark{})
			}
			if b != &root {
				q.SetFootprint(b, b.used.Bytes, 0)
			}
			q.Observe(Supply{})
		}
		held := map[*Budget][]int64{}
		t.Repeat(map[string]func(*rapid.T){
			"ask": func(t *rapid.T) {
				b, size := anyBudget(t), rapid.Int64Range(1, 12).Draw(t, "size")
				allowed := q.MayAttempt(Request{Budget: b, Size: size, Extent: size, Worst: size, Try: true})
				change(b, size)
				require.Equal(t, b.used.Bytes <= b.limit.Bytes && root.used.Bytes <= limit && canFinish(claims, limit-root.used.Bytes), allowed)
				if allowed {
					held[b] = append(held[b], size)
				} else {
					change(b, -size)
				}
			},
			"free": func(t *rapid.T) {
				if b := anyBudget(t); len(held[b]) > 0 {
					change(b, -held[b][0])
					held[b] = held[b][1:]
				}
			},
			"": func(t *rapid.T) { require.NoError(t, q.Check()) },
		})
	})
}
