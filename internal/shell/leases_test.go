package shell_test

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/shell"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

// inTurn runs do in a turn of a device's actor.
func inTurn(t *testing.T, dev *actors.Device, do func(*shell.State)) {
	local := Must((*shell.Front)(dev).Backend()).In(t).(interface{ Local() *shell.Scope })
	require.NoError(t, local.Local().Do(func(b *shell.Budget) error {
		do(b.State)
		return nil
	}))
}

// hasLeased reports whether the device or pool that lent b has ever made a lease.
func hasLeased(b actors.Buffer) bool {
	return shell.IssuerOf(b.Handle()).Root().Table().MayHaveLeases()
}

// contend makes a device lease, by keeping a crowd of callers waiting behind a turn. It raises the peak by at most bytes.
func contend(t *testing.T, dev *actors.Device, bytes int) {
	const crowd = 32
	first := Alloc(t, dev, bytes)
	Free(t, first) // leases are made only below the peak
	for tries := 0; !hasLeased(first); tries++ {
		require.Less(t, tries, 100, "a contended device made no lease")
		var callers sync.WaitGroup
		inTurn(t, dev, func(*shell.State) {
			for range crowd {
				callers.Go(func() { Free(t, Alloc(t, dev, bytes/crowd)) })
			}
			time.Sleep(10 * time.Millisecond)
		})
		callers.Wait()
	}
}

// Each goroutine holds at most one buffer of its own size, so the figures have known bounds and known ends.
func TestLeasesKeepTheFiguresExactUnderCollections(t *testing.T) {
	const workers = 8
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(64*MiB))
	contend(t, dev, 32*KiB)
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
	pooled := Request(t, p)
	Free(t, pooled)
	assert.True(t, hasLeased(pooled))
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
		require.True(t, hasLeased(b))
	}
}
