package memory_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestAlignmentThatAChunkMissedIsNotAskedForAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, held := range []int{0, 8 * MiB} {
			d := &Hooked{Device: devices.Heap(), Before: func(string) error { return nil }, FreeWaits: true}
			dev := PlainDevice(t, d, actors.WithLimit(int64(held+8*MiB)))
			b, f := Alloc(t, dev, held), dev.AllocFuture(Background, 8*MiB, actors.AlignedTo(GiB))
			Pass(time.Minute)
			require.Equal(t, held == 0, IsDone(f.Done()), "it waits only if something could be freed")
			require.Less(t, Stats(t, dev).DriverCalls, int64(6))
			f.Cancel()
			Free(t, b)
		}
	})
}
