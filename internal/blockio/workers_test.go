package blockio

import (
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
)

func TestAStuckPartyHoldsFewGoroutinesAndNobodyUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pool Workers
		var started, ended atomic.Int64
		open := make(chan struct{})
		stuck := func(id string) {
			pool.Go(Party{ID: id}, core.Place{}, func() error {
				started.Add(1)
				<-open
				return nil
			}, func(error) { ended.Add(1) })
		}
		for range 1000 {
			stuck("greedy")
		}
		stuck("other")
		synctest.Wait()
		require.EqualValues(t, mostForOne+1, started.Load())
		for i := range 1000 {
			stuck(strconv.Itoa(i))
		}
		synctest.Wait()
		require.EqualValues(t, mostInAll, started.Load())
		close(open)
		synctest.Wait()
		require.EqualValues(t, 2001, ended.Load())
	})
}
