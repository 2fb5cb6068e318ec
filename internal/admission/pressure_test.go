package admission

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCachesAreAskedInTurnAndAnIdleOneEverLessOften(t *testing.T) {
	var root Budget
	q, now := NewQueue(&root, Config{Limit: 100}), time.Unix(1, 0)
	q.Charge(&root, 100, nil)
	q.Add(&Entry{Request: Request{Budget: &root, Size: 30}, Since: now})

	var board Board
	var asked []int
	caches := make([]Subscriber, 2)
	for i := range caches {
		caches[i] = Subscriber{Budget: &root, Call: func(need int64) {
			require.EqualValues(t, 30, need)
			asked = append(asked, i)
		}}
		board.Add(&caches[i])
	}
	notify := func() time.Time {
		q.Next(Supply{}, now)
		return board.Notify(&q.Shortages, now)
	}
	notify()
	now = notify()
	require.Equal(t, []int{0}, asked, "one at a time")
	notify()
	require.Equal(t, []int{0, 1}, asked, "a slow one is passed over")

	for end := now.Add(10 * time.Second); now.Before(end); now = notify() {
		caches[1].Returned()
	}
	require.NotContains(t, asked[1:], 0, "it has not returned")
	require.InDelta(t, 40, len(asked), 20)
}
