package timers

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// inTurn runs do with a new schedule, for whose turns a mutex stands in.
func inTurn(t *testing.T, do func(*Schedule)) {
	var turn sync.Mutex
	s := new(Schedule)
	s.Run = func(work func()) {
		turn.Lock()
		defer turn.Unlock()
		work()
	}
	s.Post = func(work func()) { go s.Run(work) }
	t.Cleanup(func() { s.Run(s.Close) })
	s.Run(func() { do(s) })
}

func nextFired(t *testing.T, fired <-chan int) int {
	select {
	case number := <-fired:
		return number
	case <-time.After(10 * time.Second):
		require.FailNow(t, "no deadline fired")
		return 0
	}
}

func TestDeadlinesFireInOrderAndNeverEarly(t *testing.T) {
	const step = 50 * time.Millisecond
	fired, start := make(chan int, 4), time.Now()
	inTurn(t, func(s *Schedule) {
		s.After(time.Hour, func() { fired <- -1 }) // the runtime's timer must be brought forward from this
		for _, number := range []int{3, 1, 4, 2} {
			s.After(time.Until(start.Add(time.Duration(number)*step)), func() { fired <- number })
		}
	})
	for want := 1; want <= 4; want++ {
		require.Equal(t, want, nextFired(t, fired))
		require.GreaterOrEqual(t, time.Since(start), time.Duration(want)*step)
	}
}

func TestADeadlineThatWasStoppedOrReplacedDoesNotFire(t *testing.T) {
	fired := make(chan int, 4)
	var stopped, overdue, replaced Timer
	inTurn(t, func(s *Schedule) {
		s.Set(&stopped, time.Millisecond, func() { fired <- 1 })
		s.Set(&overdue, 0, func() { fired <- 2 })
		s.Set(&replaced, time.Millisecond, func() { fired <- 3 })
		stopped.Stop()
		overdue.Stop()
		s.Set(&replaced, 20*time.Millisecond, func() { fired <- 4 })
	})
	require.Equal(t, 4, nextFired(t, fired))
}

func TestManyDeadlinesShareOneRuntimeTimer(t *testing.T) {
	const count = 5000 // more than fire in one turn
	timers, fired := make([]Timer, count), make(chan int, count)
	inTurn(t, func(s *Schedule) {
		for i := range timers {
			s.Set(&timers[i], 10*time.Millisecond, func() { fired <- i })
			require.Same(t, s, timers[i].in, "it has a runtime timer of its own")
		}
	})
	for want := range count {
		require.Equal(t, want, nextFired(t, fired))
	}
}
