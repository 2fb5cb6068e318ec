package pool_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func TestAQueueOnACardOutlivesItsWritersAndReaders(t *testing.T) {
	system := QuietSystem()
	dev := leaktest.DeviceOn(t, system, devices.Sim(16*MiB))
	q := Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{Size: 64, Keep: 1, Max: 1})).In(t)

	deadWriter := NewProbe(system)
	lost := Must(q.Reserve(Background, 5, actors.OwnedBy(deadWriter.Pid))).In(t)
	deadWriter.Stop(t)

	writer := NewProbe(system)
	written := Must(q.Reserve(Background, 5, actors.OwnedBy(writer.Pid))).In(t)
	require.ErrorIs(t, lost.Commit(5), core.ErrFreed)
	require.ErrorIs(t, ErrorOf(written.Bytes()), core.ErrNotHost)
	buffer := Must(written.Buffer()).In(t)
	Write(t, buffer, []byte("hello"))
	Free(t, buffer)
	require.NoError(t, written.Commit(5))
	writer.Stop(t)

	deadReader := NewProbe(system)
	require.ErrorIs(t, ErrorOf(q.TryNext(actors.Zeroed())), core.ErrInvalid)
	unread := Must(q.TryNext(actors.OwnedBy(deadReader.Pid))).In(t)
	require.ErrorIs(t, ErrorOf(q.TryNext(actors.OwnedBy(deadReader.Pid))), pool.ErrEmpty)
	deadReader.Stop(t)

	read := Must(q.Next(Background)).In(t)
	require.ErrorIs(t, unread.MarkRead(), core.ErrFreed)
	buffer = Must(read.Buffer()).In(t)
	require.Equal(t, "hello", string(Contents(t, buffer)))
	Free(t, buffer)
	require.NoError(t, read.MarkRead())
}
