package pool_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

// stuckFrees is an allocator whose frees hold up its device until open is closed.
type stuckFrees struct {
	core.Allocator
	open chan struct{}
}

func (s stuckFrees) Free(b core.Block) error {
	<-s.open
	return s.Allocator.Free(b)
}

func TestAClosingPoolGivesBackNoFasterThanItsDeviceTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keep = 5000
		open := make(chan struct{})
		dev := PlainDevice(t, devices.Heap(), actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
			return stuckFrees{raw, open}, nil
		}))
		p := SpawnPool(t, dev, pool.Config{Size: 64, Keep: keep})
		closed := Async(func() error { return p.Close(Background) })
		synctest.Wait()
		queued := keep - poolStats(t, p).Idle
		close(open)
		require.NoError(t, <-closed)
		require.Less(t, queued, keep/2)
		require.Zero(t, Stats(t, dev).Buffers)
	})
}
