package admission

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCachesAreAskedInTurnAndAnIdleOneEverLessOften(t *testing.T) {
	var root Budget
	began := time.Unix(1, 0)
	q, now := NewQueue(&root, Config{Limit: 100}), began
	q.Charge(&root, Lent{Size: 100}, nil)
	q.Add(&Entry{Request: Request{Budget: &root, Size: 30, Extent: 30}, Since: now})
	var asked []int
	caches := make([]Subscriber, 2)
	for i := range caches {
		caches[i] = Subscriber{Budget: &root, Call: func(need int64) {
			require.EqualValues(t, 30, need)
			asked = append(asked, i)
		}}
		q.Subscribe(&caches[i])
	}
	settle := func() time.Time {
		q.Next(Supply{}, now)
		return q.DoChores(now, func(*Budget) {})
	}
	for ; now.Sub(began) < callPatience; now = settle() {
		require.NotContains(t, asked, 1, "the first call is counted on")
	}
	settle()
	require.Equal(t, []int{0, 1}, asked, "only then is that cache passed over")

	callsIn := func(d time.Duration) int {
		before := len(asked)
		for end := now.Add(d); now.Before(end); now = settle() {
			settle()
			q.Returned(&caches[1])
		}
		return len(asked) - before
	}
	require.InDelta(t, 12, callsIn(2*time.Second), 3)
	callsIn(time.Hour)
	require.InDelta(t, 6, callsIn(time.Minute), 1)
	require.NotContains(t, asked[1:], 0, "it has not returned")
}
