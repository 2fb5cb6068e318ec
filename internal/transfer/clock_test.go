package transfer

import (
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheClockTakesEverySignThatTimeHasPassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := clock{started: time.Now()}
		time.Sleep(time.Second)
		require.EqualValues(t, time.Second, c.read(0))

		c.wallAt = c.wallAt.Add(-time.Minute)
		require.EqualValues(t, 61*time.Second, c.read(0), "the machine slept for a minute")
		c.wallAt = c.wallAt.Add(time.Hour)
		require.EqualValues(t, 61*time.Second, c.read(0), "the wall clock was set back")

		require.EqualValues(t, 70*time.Second, c.read(Instant(70*time.Second)), "a sender knows better")
		time.Sleep(time.Second)
		for _, sent := range []Instant{1, math.MinInt64, math.MaxInt64} {
			require.EqualValues(t, 71*time.Second, c.read(sent))
		}
	})
}
