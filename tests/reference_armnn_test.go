package tests

// The scenarios of Arm NN's tests for its packet buffers and their manager.

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func requireExhausted(t *testing.T, q *pool.Queue) {
	t.Helper()
	err := ErrorOf(q.TryReserve(512))
	require.ErrorIs(t, err, core.ErrOutOfMemory)
	require.NotErrorIs(t, err, core.ErrTooLarge)
}

var armnnNumbers = [4]uint32{10, 20, 30, 40}

func fillByField(t *testing.T, p pool.Packet) {
	for i, n := range armnnNumbers {
		binary.LittleEndian.PutUint32(Must(p.Bytes()).In(t)[4*i:], n)
	}
}

func roundTrip(t *testing.T, fill func(*testing.T, pool.Packet)) {
	q := SpawnQueue(t, 1, 512)
	written := Reserve(t, q, 512)[0]
	require.Zero(t, written.Size())
	fill(t, written)
	require.NoError(t, written.Commit(16))
	require.Equal(t, 16, written.Size())

	read := Must(q.TryNext()).In(t)
	var got [4]uint32
	require.Equal(t, read.Size(), Must(binary.Decode(Must(read.Bytes()).In(t), binary.LittleEndian, &got)).In(t))
	require.Equal(t, armnnNumbers, got)
	require.NoError(t, read.MarkRead())
	require.Zero(t, read.Size())
	require.Zero(t, written.Size())
}

func TestArmNNPacketBuffer0(t *testing.T) { roundTrip(t, fillByField) }

func TestArmNNPacketBuffer1(t *testing.T) {
	roundTrip(t, func(t *testing.T, p pool.Packet) {
		Must(binary.Encode(Must(p.Bytes()).In(t), binary.LittleEndian, armnnNumbers)).In(t)
	})
}

func TestArmNNPacketBufferRelease(t *testing.T) {
	p := Reserve(t, SpawnQueue(t, 1, 512), 512)[0]
	require.Zero(t, p.Size())
	fillByField(t, p)
	require.NoError(t, p.Release())
	require.Zero(t, p.Size())
}

func TestArmNNPacketBufferCommitError(t *testing.T) {
	p := Reserve(t, SpawnQueue(t, 1, 8), 8)[0]
	require.ErrorIs(t, p.Commit(16), core.ErrTooLarge)
	require.NoError(t, p.Release())
}

func TestArmNNBufferReserve(t *testing.T) {
	q := SpawnQueue(t, 1, 512)
	Reserve(t, q, 512)
	require.Equal(t, pool.QueueStats{Writing: 1}, Must(q.Stats(Background)).In(t))
}

func TestArmNNBufferReserveExceedingSpace(t *testing.T) {
	p, err := SpawnQueue(t, 1, 512).Reserve(Background, 1024)
	require.ErrorIs(t, err, core.ErrTooLarge)
	require.NotErrorIs(t, err, core.ErrOutOfMemory)
	require.Zero(t, p)
}

func TestArmNNBufferExhaustion(t *testing.T) {
	q := SpawnQueue(t, 1, 512)
	Reserve(t, q, 512, 512, 512)
	requireExhausted(t, q)
}

func TestArmNNBufferReserveMultiple(t *testing.T) {
	q := SpawnQueue(t, 3, 512)
	Reserve(t, q, 512, 128, 512, 512, 512, 512, 512, 512, 512)
	requireExhausted(t, q)
}

func exhaustedQueue(t *testing.T) (*pool.Queue, pool.Packet) {
	q := SpawnQueue(t, 2, 512)
	first := Reserve(t, q, 512, 128, 512, 512, 512, 512)[0]
	requireExhausted(t, q)
	return q, first
}

func TestArmNNBufferRelease(t *testing.T) {
	q, first := exhaustedQueue(t)
	require.NoError(t, first.Release())
	Reserve(t, q, 128)
}

func committedQueue(t *testing.T) (*pool.Queue, pool.Packet) {
	q, first := exhaustedQueue(t)
	require.NoError(t, first.Commit(256))
	read := Must(q.TryNext()).In(t)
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
	require.ErrorIs(t, ErrorOf(q.TryNext()), pool.ErrEmpty)
	Reserve(t, q, 56)
}
