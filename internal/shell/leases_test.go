package shell_test

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

// Each goroutine holds at most one buffer of its own size, so the figures have known bounds and known ends.
func TestLeasesKeepTheFiguresExactUnderCollections(t *testing.T) {
	const workers = 8
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(64*MiB))
	p, done := SpawnPool(t, dev, pool.Config{Size: KiB, Keep: workers}), make(chan struct{})
	sizeOf := func(worker int) int { return 1000 + 3000*worker }
	held, sum := make([]actors.Buffer, workers), workers*KiB
	for i := range held {
		held[i], sum = Alloc(t, dev, sizeOf(i)), sum+sizeOf(i)
	}
	var all sync.WaitGroup
	for i := range workers {
		all.Go(func() {
			for !IsDone(done) {
				stale, pooled := held[i], Request(t, p)
				Free(t, stale)
				held[i] = Alloc(t, dev, sizeOf(i))
				for _, b := range []actors.Buffer{held[i], pooled} {
					bytes := Must(b.Bytes()).In(t)
					bytes[0], bytes[len(bytes)-1] = byte(i), byte(i)
					assert.True(t, Must(b.Bytes()).In(t)[0] == byte(i))
				}
				Free(t, pooled)
				assert.False(t, stale.HasMemory() || pooled.HasMemory())
			}
		})
	}
	for range 20 {
		runtime.GC()
		require.EqualValues(t, sum, Stats(t, dev).PeakAllocated)
	}
	close(done)
	all.Wait()
	require.Equal(t, []int64{int64(sum), 2 * workers}, []int64{Stats(t, dev).Allocated, int64(Stats(t, dev).Buffers)})
	require.Len(t, Must(dev.Live(Background)).In(t), workers)
	Free(t, held...)
	require.NoError(t, p.Close(Background))
	Free(t, Alloc(t, dev, 64*MiB))
}

func TestACallComesAfterTheMessagesSentBeforeIt(t *testing.T) {
	dev := PlainDevice(t, devices.Host())
	p := SpawnPool(t, dev, pool.Config{Size: KiB, Keep: 2})
	for range 200 {
		for range 50 {
			require.NoError(t, TryAndFree(p))
		}
		b := Request(t, p)
		require.True(t, b.HasMemory())
		dev.System().Root.Send(p.PID(), &messages.Free{Handle: b.Handle()})
		require.False(t, b.HasMemory())
	}
}
