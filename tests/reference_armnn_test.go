package tests

// The scenarios of Arm NN's tests for its packet buffers and their manager.

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/pool"
)

func spawnQueue(t testing.TB, keep, size int) *pool.Queue {
	return must(pool.SpawnQueue(background, leaktest.Device(t, devices.Heap()), pool.QueueConfig{Keep: keep, Size: size})).in(t)
}

// reserve takes a packet of each size, and releases it when the test ends unless the test did.
func reserve(t *testing.T, q *pool.Queue, sizes ...int) (packets []pool.Packet) {
	for _, size := range sizes {
		p := must(q.TryReserve(size)).in(t)
		require.Len(t, must(p.Bytes()).in(t), size)
		t.Cleanup(func() { _ = p.Release() })
		packets = append(packets, p)
	}
	return packets
}

func requireExhausted(t *testing.T, q *pool.Queue) {
	t.Helper()
	err := errorOf(q.TryReserve(512))
	require.ErrorIs(t, err, core.ErrOutOfMemory)
	require.NotErrorIs(t, err, core.ErrTooLarge)
}

var armnnNumbers = [4]uint32{10, 20, 30, 40}

func fillByField(t *testing.T, p pool.Packet) {
	for i, n := range armnnNumbers {
		binary.LittleEndian.PutUint32(must(p.Bytes()).in(t)[4*i:], n)
	}
}

func roundTrip(t *testing.T, fill func(*testing.T, pool.Packet)) {
	q := spawnQueue(t, 1, 512)
	written := reserve(t, q, 512)[0]
	require.Zero(t, written.Size())
	fill(t, written)
	require.NoError(t, written.Commit(16))
	require.Equal(t, 16, written.Size())

	read := must(q.TryNext()).in(t)
	var got [4]uint32
	require.Equal(t, read.Size(), must(binary.Decode(must(read.Bytes()).in(t), binary.LittleEndian, &got)).in(t))
	require.Equal(t, armnnNumbers, got)
	require.NoError(t, read.MarkRead())
	require.Zero(t, read.Size())
	require.Zero(t, written.Size())
}

func TestArmNNPacketBuffer0(t *testing.T) { roundTrip(t, fillByField) }

func TestArmNNPacketBuffer1(t *testing.T) {
	roundTrip(t, func(t *testing.T, p pool.Packet) {
		must(binary.Encode(must(p.Bytes()).in(t), binary.LittleEndian, armnnNumbers)).in(t)
	})
}

func TestArmNNPacketBufferRelease(t *testing.T) {
	p := reserve(t, spawnQueue(t, 1, 512), 512)[0]
	require.Zero(t, p.Size())
	fillByField(t, p)
	require.NoError(t, p.Release())
	require.Zero(t, p.Size())
}

func TestArmNNPacketBufferCommitError(t *testing.T) {
	p := reserve(t, spawnQueue(t, 1, 8), 8)[0]
	require.ErrorIs(t, p.Commit(16), core.ErrTooLarge)
	require.NoError(t, p.Release())
}

func TestArmNNBufferReserve(t *testing.T) {
	q := spawnQueue(t, 1, 512)
	reserve(t, q, 512)
	require.Equal(t, pool.QueueStats{Writing: 1}, must(q.Stats(background)).in(t))
}

func TestArmNNBufferReserveExceedingSpace(t *testing.T) {
	p, err := spawnQueue(t, 1, 512).Reserve(background, 1024)
	require.ErrorIs(t, err, core.ErrTooLarge)
	require.NotErrorIs(t, err, core.ErrOutOfMemory)
	require.Zero(t, p)
}

func TestArmNNBufferExhaustion(t *testing.T) {
	q := spawnQueue(t, 1, 512)
	reserve(t, q, 512, 512, 512)
	requireExhausted(t, q)
}

func TestArmNNBufferReserveMultiple(t *testing.T) {
	q := spawnQueue(t, 3, 512)
	reserve(t, q, 512, 128, 512, 512, 512, 512, 512, 512, 512)
	requireExhausted(t, q)
}

func exhaustedQueue(t *testing.T) (*pool.Queue, pool.Packet) {
	q := spawnQueue(t, 2, 512)
	first := reserve(t, q, 512, 128, 512, 512, 512, 512)[0]
	requireExhausted(t, q)
	return q, first
}

func TestArmNNBufferRelease(t *testing.T) {
	q, first := exhaustedQueue(t)
	require.NoError(t, first.Release())
	reserve(t, q, 128)
}

func committedQueue(t *testing.T) (*pool.Queue, pool.Packet) {
	q, first := exhaustedQueue(t)
	require.NoError(t, first.Commit(256))
	read := must(q.TryNext()).in(t)
	require.Equal(t, 256, read.Size())
	requireExhausted(t, q)
	return q, read
}

func TestArmNNBufferCommit(t *testing.T) {
	_, read := committedQueue(t)
	require.NoError(t, read.MarkRead())
}

func TestArmNNBufferMarkRead(t *testing.T) {
	q, read := committedQueue(t)
	require.NoError(t, read.MarkRead())
	require.ErrorIs(t, errorOf(q.TryNext()), pool.ErrEmpty)
	reserve(t, q, 56)
}
