package testkit

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/pool"
)

func SpawnPool(t testing.TB, dev *actors.Device, cfg pool.Config) *pool.Pool {
	t.Helper()
	return Must(pool.Spawn(Background, dev, cfg)).In(t)
}

func Request(t testing.TB, p *pool.Pool, opts ...actors.AllocOption) actors.Buffer {
	t.Helper()
	return Must(p.TryRequest(opts...)).In(t)
}

func TryAndFree(p *pool.Pool) error {
	b, err := p.TryRequest()
	if err != nil {
		return err
	}
	return b.Free()
}

func SpawnQueue(t testing.TB, keep, size int) *pool.Queue {
	return Must(pool.SpawnQueue(Background, leaktest.Device(t, devices.Heap()), pool.QueueConfig{Keep: keep, Size: size})).In(t)
}

// Reserve takes a packet of each size, and releases it when the test ends unless the test did.
func Reserve(t *testing.T, q *pool.Queue, sizes ...int) (packets []pool.Packet) {
	for _, size := range sizes {
		p := Must(q.TryReserve(size)).In(t)
		require.Len(t, Must(p.Bytes()).In(t), size)
		t.Cleanup(func() { _ = p.Release() })
		packets = append(packets, p)
	}
	return packets
}

func PacketCycle(q *pool.Queue) error {
	written, err := q.Reserve(Background, 64)
	if err != nil {
		return err
	}
	if err := cmp.Or(ErrorOf(written.Bytes()), written.Commit(64)); err != nil {
		return err
	}
	read, err := q.Next(Background)
	return cmp.Or(err, ErrorOf(read.Bytes()), read.MarkRead())
}
