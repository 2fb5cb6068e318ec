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
		if (c.used == 0 || c.need() <= free) && canFinish(slices.Delete(slices.Clone(claims), i, i+1), free+c.used) {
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
			q.OpenClaim(claims[i], &root, rapid.Int64Range(1, limit).Draw(t, "most"))
		}
		anyBudget := func(t *rapid.T) *Budget {
			return append(claims, &root)[rapid.IntRange(0, len(claims)).Draw(t, "budget")]
		}
		held := map[*Budget][]int64{}
		t.Repeat(map[string]func(*rapid.T){
			"ask": func(t *rapid.T) {
				b, size := anyBudget(t), rapid.Int64Range(1, 12).Draw(t, "size")
				allowed := q.MayAttempt(Request{Budget: b, Size: size, Try: true}, Supply{Free: limit - root.used})
				q.Charge(b, size, nil)
				require.Equal(t, b.used <= b.limit && root.used <= limit && canFinish(claims, limit-root.used), allowed)
				if allowed {
					held[b] = append(held[b], size)
				} else {
					q.Credit(b, size, Mark{})
				}
			},
			"free": func(t *rapid.T) {
				if b := anyBudget(t); len(held[b]) > 0 {
					q.Credit(b, held[b][0], Mark{})
					held[b] = held[b][1:]
				}
			},
			"": func(t *rapid.T) { require.NoError(t, q.Check()) },
		})
	})
}
