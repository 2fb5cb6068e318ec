package admission

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/allot/allot/internal/testdata/seeded"
)

type job struct{ need, held int64 }

// jobsCanFinish tries every order.
func jobsCanFinish(jobs []job, free int64) bool {
	for i, j := range jobs {
		if j.need <= free && jobsCanFinish(slices.Delete(slices.Clone(jobs), i, i+1), free+j.held) {
			return true
		}
	}
	return len(jobs) == 0
}

func TestBankAgreesWithASearchOfAllOrders(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var b bank
		parties, jobs := make([]party, 6), make([]job, 6)
		t.Repeat(map[string]func(*rapid.T){"set": func(t *rapid.T) {
			i := rapid.IntRange(0, len(jobs)-1).Draw(t, "party")
			jobs[i] = job{rapid.Int64Range(0, 30).Draw(t, "need"), rapid.Int64Range(0, 10).Draw(t, "held")}
			b.set(&parties[i], both(jobs[i].need), both(jobs[i].held))
			require.NoError(t, b.tree.Check())

			required := b.required().Bytes
			require.True(t, jobsCanFinish(jobs, required))
			require.False(t, required > 0 && jobsCanFinish(jobs, required-1))
			free := rapid.Int64Range(0, 30).Draw(t, "free")
			returned, others := b.finishing(both(free))
			require.Equal(t, jobsCanFinish(jobs, free), others == 0)
			require.True(t, others > 0 || returned == b.held())
		}})
	})
}
