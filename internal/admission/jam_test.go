package admission

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// refusedClaim gives a queue with one claim that has begun, and whose next request the source has refused.
func refusedClaim(t *testing.T, obstacle Obstacle, now time.Time) (*Queue, *Entry) {
	q, claim := NewQueue(new(Budget), Config{Limit: 100}), new(Budget)
	q.OpenClaim(claim, q.root, 50, false)
	q.Charge(claim, Lent{Size: 10, Extent: 10, Worst: 10}, nil)
	q.SetFootprint(claim, 10, 0)
	e := &Entry{Request: Request{Budget: claim, Size: 10, Extent: 10, Worst: 10}, Since: now}
	q.Add(e)
	named, _ := q.Next(Supply{}, now)
	require.Same(t, e, named)
	q.Failed(e, obstacle, Supply{}, now)
	return q, e
}

func TestAStuckClaimIsOfferedAllTheRoomBeforeItFails(t *testing.T) {
	now := time.Unix(1, 0)
	q, e := refusedClaim(t, AwaitsFree, now)
	named, verdict := q.Next(Supply{}, now)
	require.Same(t, e, named)
	require.Equal(t, Attempt, verdict)
	require.EqualValues(t, 90, q.Allowance(e.Request, e).MostCost)

	q.Failed(e, AwaitsFree, Supply{}, now)
	named, _ = q.Next(Supply{}, now)
	require.Nil(t, named, "it is offered that only once")
	require.NoError(t, q.Check())
	_, verdict = q.Next(Supply{}, now.Add(jammedAlone))
	require.Equal(t, Deadlocked, verdict)
}

func TestNoClaimBeginsWithTheRoomThatABegunOneAwaits(t *testing.T) {
	for obstacle, mayBegin := range map[Obstacle]bool{AwaitsWork: false, AwaitsTiers: false, AwaitsDriver: true} {
		now, late := time.Unix(1, 0), new(Budget)
		q, _ := refusedClaim(t, obstacle, now)
		q.Next(Supply{}, now)
		q.OpenClaim(late, q.root, 10, false)
		require.Equal(t, mayBegin, q.MayAttempt(Request{Budget: late, Size: 10, Extent: 10, Worst: 10}), "obstacle %d", obstacle)
	}
}
