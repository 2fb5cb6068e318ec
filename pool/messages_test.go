package pool_test

import (
	"bytes"
	"context"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

func TestAQueueByMessageLosesNoPacketToACrash(t *testing.T) {
	dev := leaktest.Device(t, devices.Heap())
	q := Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{Keep: 2, Max: 2})).In(t)
	writer := NewProbe(dev.System())
	reserve := func(owner *Probe) *messages.Handle {
		return Ask[*messages.Allocated](t, writer, q.PID(), &messages.Reserve{Wait: Forever, Owner: owner.Pid}).Handle
	}
	dead := NewProbe(dev.System())
	reserve(dead)
	dead.Stop(t)
	for _, text := range []string{"first", "second"} {
		h := reserve(writer)
		Write(t, Must(dev.Buffer(h)).In(t), []byte(text))
		Refused(t, writer, q.PID(), &messages.MarkRead{Handle: h}, core.ErrInvalid)
		Refused(t, writer, q.PID(), &messages.Commit{Handle: h, Size: 5000}, core.ErrTooLarge)
		Ask[*messages.Done](t, writer, q.PID(), &messages.Commit{Handle: h, Size: int64(len(text))})
		Refused(t, writer, q.PID(), &messages.Free{Handle: h}, core.ErrFreed)
	}
	writer.Stop(t)

	reader := NewProbe(dev.System())
	next := func(want string) *messages.Handle {
		h := Ask[*messages.Allocated](t, reader, q.PID(), &messages.Next{Wait: Forever, Owner: reader.Pid}).Handle
		require.Equal(t, want, string(Contents(t, Must(dev.Buffer(h)).In(t))))
		return h
	}
	for range 3 {
		h := next("first")
		require.NoError(t, dev.FreeOwnedBy(reader.Pid))
		Refused(t, reader, q.PID(), &messages.MarkRead{Handle: h}, core.ErrFreed)
	}
	Ask[*messages.Done](t, reader, q.PID(), &messages.MarkRead{Handle: next("first")})
	next("second")
	Refused(t, reader, q.PID(), &messages.Next{}, core.ErrOutOfMemory)
	reader.Send(q.PID(), &messages.Next{Id: 1, Wait: Forever}, &messages.Cancel{Id: 1})
	require.ErrorIs(t, Expect[*messages.Failed](t, reader, 1), context.Canceled)
	reader.Stop(t)

	packet := Must(q.Next(Background)).In(t)
	kept := Must(packet.Buffer()).In(t)
	require.NoError(t, packet.MarkRead())
	require.Equal(t, "second", string(Contents(t, kept)))
	require.Equal(t, pool.QueueStats{Idle: 1}, Must(q.Stats(Background)).In(t))
	Free(t, kept)
}

func onQueue(t *testing.T, committed int, test func(*testing.T, *pool.Queue, *Probe)) {
	synctest.Test(t, func(t *testing.T) {
		dev := leaktest.Device(t, devices.Heap())
		q := Must(pool.SpawnQueue(Background, dev, pool.QueueConfig{Size: MiB})).In(t)
		for size := range committed {
			require.NoError(t, Must(q.TryReserve(size)).In(t).Commit(size))
		}
		test(t, q, NewProbe(dev.System()))
	})
}

// readAll gives the bytes of each packet, once the queue has closed.
func readAll(t *testing.T, q *pool.Queue) <-chan [][]byte {
	all := make(chan [][]byte, 1)
	go func() {
		var read [][]byte
		for p, err := q.Next(Background); err == nil; p, err = q.Next(Background) {
			read = append(read, bytes.Clone(Must(p.Bytes()).In(t)))
			assert.NoError(t, p.MarkRead())
		}
		all <- read
	}()
	synctest.Wait()
	return all
}

func TestAReaderSeesTheWritesThatWereSentBeforeTheCommit(t *testing.T) {
	onQueue(t, 0, func(t *testing.T, q *pool.Queue, writer *Probe) {
		read, want := readAll(t, q), [][]byte{Pattern(1, MiB), Pattern(2, 1)}
		var sent []Answer
		for i, data := range want {
			h := Ask[*messages.Allocated](t, writer, q.PID(), &messages.Reserve{Wait: Forever}).Handle
			sent = append(sent, &messages.Write{Id: uint64(i), Handle: h, Data: data}, &messages.Commit{Id: uint64(10 + i), Handle: h, Size: int64(len(data))})
		}
		writer.Send(q.PID(), sent...)
		Collect(t, writer, len(sent))
		require.NoError(t, q.Close(Background))
		require.True(t, slices.EqualFunc(want, <-read, bytes.Equal))
	})
}

func TestAClosingQueuePassesADeadReadersPacketsOnInOrder(t *testing.T) {
	onQueue(t, 3, func(t *testing.T, q *pool.Queue, doomed *Probe) {
		for range 3 {
			Ask[*messages.Allocated](t, doomed, q.PID(), &messages.Next{Owner: doomed.Pid})
		}
		closed, read := Async(func() error { return q.Close(Background) }), readAll(t, q)
		doomed.Stop(t)
		require.NoError(t, Receive(t, closed))
		require.Equal(t, [][]byte{{}, {0}, {0, 0}}, <-read)
	})
}
