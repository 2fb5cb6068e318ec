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

func TestManyRunningCallsAreNotAllLookedAtForEachThatReturns(t *testing.T) {
	const n = 1000
	var root Budget
	q, now := NewQueue(&root, Config{Limit: n}), time.Unix(1, 0)
	shares, caches, calls := make([]Budget, n), make([]Subscriber, n), 0
	for i := range shares {
		q.OpenShare(&shares[i], &root, 0, 1)
		q.Charge(&shares[i], Lent{Size: 1, Worst: 1}, nil)
		q.SetFootprint(&shares[i], 1, 0)
		caches[i] = Subscriber{Budget: &shares[i], Call: func(int64) { calls++ }}
		q.Subscribe(&caches[i])
	}
	q.Add(&Entry{Request: Request{Budget: &root, Size: n, Extent: n}, Since: now})
	settle := func() time.Time {
		q.Next(Supply{}, now)
		return q.DoChores(now, func(*Budget) {})
	}
	began := now
	for next := settle(); calls < n; next = settle() {
		now = next
		require.Less(t, now.Sub(began), firstPause, "all are asked soon")
	}

	for i := range caches {
		q.Returned(&caches[i])
		settle()
	}
	require.Equal(t, n, root.pressure.called.Len())
	due := settle()
	require.LessOrEqual(t, due.Sub(now), time.Millisecond)
	now = due
	settle()
	require.Zero(t, root.pressure.called.Len(), "one look has dealt with them all")
}
