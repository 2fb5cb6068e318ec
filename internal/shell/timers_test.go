package shell_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/shell"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// inTurn runs do in a turn of a device's actor.
func inTurn(t *testing.T, dev *actors.Device, do func(*shell.State)) {
	local := Must((*shell.Front)(dev).Backend()).In(t).(interface{ Local() *shell.Scope })
	require.NoError(t, local.Local().Do(func(b *shell.Budget) error {
		do(b.State)
		return nil
	}))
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
	inTurn(t, PlainDevice(t, devices.Heap()), func(s *shell.State) {
		s.Timers.After(time.Hour, func() { fired <- -1 }) // the runtime's timer must be brought forward from this
		for _, number := range []int{3, 1, 4, 2} {
			s.Timers.After(time.Until(start.Add(time.Duration(number)*step)), func() { fired <- number })
		}
	})
	for want := 1; want <= 4; want++ {
		require.Equal(t, want, nextFired(t, fired))
		require.GreaterOrEqual(t, time.Since(start), time.Duration(want)*step)
	}
}

func TestADeadlineThatWasStoppedOrReplacedDoesNotFire(t *testing.T) {
	fired := make(chan int, 4)
	var stopped, overdue, replaced shell.Timer
	inTurn(t, PlainDevice(t, devices.Heap()), func(s *shell.State) {
		s.Timers.Set(&stopped, time.Millisecond, func() { fired <- 1 })
		s.Timers.Set(&overdue, 0, func() { fired <- 2 })
		s.Timers.Set(&replaced, time.Millisecond, func() { fired <- 3 })
		stopped.Stop()
		overdue.Stop()
		s.Timers.Set(&replaced, 20*time.Millisecond, func() { fired <- 4 })
	})
	require.Equal(t, 4, nextFired(t, fired))
}

func TestManyDeadlinesShareOneRuntimeTimer(t *testing.T) {
	const count = 5000 // more than fire in one turn
	timers, fired := make([]shell.Timer, count), make(chan int, count)
	runtimeTimers := map[*time.Timer]int{}
	inTurn(t, PlainDevice(t, devices.Heap()), func(s *shell.State) {
		for i := range timers {
			s.Timers.Set(&timers[i], 10*time.Millisecond, func() { fired <- i })
			runtimeTimers[timers[i].RuntimeTimer()]++
		}
	})
	require.Len(t, runtimeTimers, 1)
	require.Zero(t, runtimeTimers[nil])
	for want := range count {
		require.Equal(t, want, nextFired(t, fired))
	}
}
