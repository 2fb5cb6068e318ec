package devices

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheHookSeesEachNewProcessLimit(t *testing.T) {
	h := Host().(*host)
	var seen []int64
	h.OnProcessLimit(func() { seen = append(seen, h.ProcessLimit()) })
	require.Zero(t, SetProcessLimit(1<<30))
	require.EqualValues(t, 1<<30, SetProcessLimit(-1))
	h.OnProcessLimit(nil)
	require.EqualValues(t, -1, SetProcessLimit(0))
	require.Equal(t, []int64{1 << 30, -1}, seen)
}

func TestHostAndHeapAllocateAboveAnOldCapacity(t *testing.T) {
	mapped, onHeap := Host().(*host), Heap().(*heap)
	mapped.info.Capacity, onHeap.info.Capacity = 1<<20, 1<<20
	for _, d := range []Device{mapped, onHeap} {
		_, err := d.Alloc(2 << 20)
		require.NoError(t, err)
		require.NoError(t, d.Close())
	}
}

func BenchmarkReadMachine(b *testing.B) {
	h := Host().(*host)
	for b.Loop() {
		h.ReadMachine()
	}
}
