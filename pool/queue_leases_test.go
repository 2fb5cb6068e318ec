package pool_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/shell"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

// A packet's state in the model.
type step int

const (
	reserved step = iota
	committed
	taken
)

// One goroutine makes long runs of the calls that leases serve, with others now and then that recall them.
func TestAQueueWithLeasesBehavesAsItsModel(t *testing.T) {
	dev := PlainDevice(t, devices.Heap())
	leased := true
	rapid.Check(t, func(r *rapid.T) {
		const keep = 4
		q := Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{Size: 64, Keep: keep, Max: keep})).In(t)
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(r, "seed"), 0))
		var packets [taken + 1][]pool.Packet
		var sizes []int // of those that are committed
		pick := func(in step) pool.Packet {
			i := random.IntN(len(packets[in]))
			p := packets[in][i]
			packets[in] = slices.Delete(packets[in], i, i+1)
			return p
		}
		for range 400 {
			out := len(packets[reserved]) + len(packets[committed]) + len(packets[taken])
			switch n := random.IntN(200); {
			case n < 50 && (out < keep || n == 0):
				p, err := q.TryReserve(64)
				require.Equal(r, out == keep, errors.Is(err, core.ErrOutOfMemory))
				if err == nil {
					require.Len(r, Must(p.Bytes()).In(t), 64)
					packets[reserved] = append(packets[reserved], p)
				}
			case 50 <= n && n < 100 && len(packets[reserved]) > 0:
				p, size := pick(reserved), random.IntN(65)
				require.NoError(r, p.Commit(size))
				require.NoError(r, p.Release())
				require.Equal(r, size, p.Size())
				packets[committed], sizes = append(packets[committed], p), append(sizes, size)
			case 100 <= n && n < 145:
				p, err := q.TryNext()
				require.Equal(r, len(sizes) == 0, errors.Is(err, pool.ErrEmpty))
				if err == nil {
					require.Len(r, Must(p.Bytes()).In(t), sizes[0])
					packets[committed], sizes, packets[taken] = packets[committed][1:], sizes[1:], append(packets[taken], p)
				}
			case 145 <= n && n < 195 && len(packets[taken]) > 0:
				p := pick(taken)
				require.NoError(r, p.MarkRead())
				if n == 145 {
					require.ErrorIs(r, p.MarkRead(), core.ErrFreed)
				}
			case n == 195 && len(packets[reserved]) > 0:
				p := pick(reserved)
				require.NoError(r, p.Release())
				require.ErrorIs(r, p.Release(), core.ErrFreed)
			case n == 196 && len(packets[committed]) > 0:
				require.ErrorIs(r, packets[committed][0].Commit(1), core.ErrInvalid)
			case n == 197:
				want := pool.QueueStats{Writing: len(packets[reserved]), Ready: len(sizes), Reading: len(packets[taken]), Idle: keep - out}
				require.Equal(r, want, Must(q.Stats(Background)).In(t))
			}
		}
		for _, p := range packets[reserved] {
			require.NoError(r, p.Release())
		}
		for range sizes {
			packets[taken] = append(packets[taken], Must(q.TryNext()).In(t))
		}
		for _, p := range packets[taken] {
			require.NoError(r, p.MarkRead())
		}
		last := Must(q.TryReserve(64)).In(t)
		buffer := Must(last.Buffer()).In(t)
		leased = leased && shell.IssuerOf(buffer.Handle()).Root().Table().MayHaveLeases()
		require.NoError(r, errors.Join(buffer.Free(), last.Release()))
		require.NoError(r, q.Close(Background))
	})
	require.True(t, leased, "a queue made no lease")
}
