package sharedfile_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/sharedfile"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func connect(dev *actors.Device) (*actors.Device, error) {
	return actors.Connect(Background, dev.System(), dev.PID(), actors.WithMapping())
}

func TestAMappedClientSharesTheServersBytes(t *testing.T) {
	dev := leaktest.Device(t, OnFile.Open(t), actors.WithLimit(8*MiB))
	near := Must(connect(dev)).In(t)
	defer near.Close(Background)
	for range 5 { // the file grows, and is mapped again
		Alloc(t, near, 1, actors.Growable(8*MiB))
	}
	for _, b := range []actors.Buffer{Alloc(t, near, MiB), Must(near.Lazy(MiB)).In(t)} {
		part := Must(b.Slice(7, 5)).In(t)
		copy(Must(part.Bytes()).In(t), "hello")
		own := Must(dev.Buffer(part.Handle())).In(t)
		require.Equal(t, "hello", string(Contents(t, own)))
		Write(t, own, []byte("again"))
		require.Equal(t, "again", string(Contents(t, part)))
		path, offset, err := part.File()
		require.NoError(t, err)
		require.Equal(t, "again", string(Must(os.ReadFile(path)).In(t)[offset:][:5]))
		Free(t, Must(b.Resize(Background, 1)).In(t))
		require.ErrorIs(t, ErrorOf(part.Bytes()), core.ErrFreed)
	}
	require.NoError(t, PacketCycle(Must(pool.SpawnQueue(Background, near, pool.QueueConfig{})).In(t)))
}

func TestOnlyTheServersOwnFileIsMapped(t *testing.T) {
	host := leaktest.Device(t, devices.Host())
	require.ErrorContains(t, ErrorOf(connect(host)), "only a devices.File")
	onHost := Alloc(t, host, 1)
	_, _, err := onHost.File()
	require.ErrorIs(t, err, core.ErrInvalid)
	Free(t, onHost)

	dev := leaktest.Device(t, OnFile.Open(t), actors.WithLimit(MiB))
	b := Alloc(t, dev, 1)
	path, _, _ := b.File()
	requireSaysRemoved := func() {
		_, _, err := b.File()
		for _, err := range []error{err, ErrorOf(connect(dev))} {
			require.ErrorIs(t, err, core.ErrInvalid)
			require.ErrorContains(t, err, "file was removed")
		}
	}
	require.NoError(t, os.Remove(path))
	requireSaysRemoved()
	require.NoError(t, os.WriteFile(path, []byte("another file"), 0o600))
	requireSaysRemoved()
	require.ErrorContains(t, ErrorOf(sharedfile.Open(path, "another machine's", sharedfile.Mark{})), "not the device's own file")

	later := Alloc(t, dev, MiB/2)
	Write(t, later, Pattern(1, MiB/2))
	Free(t, later)
	Free(t, b)
	require.NoError(t, dev.Close(Background))
	require.FileExists(t, path)
}

func TestAPoolOnAMappingThatIsGoneTouchesNothing(t *testing.T) {
	dev := leaktest.Device(t, OnFile.Open(t), actors.WithLimit(MiB))
	near := Must(connect(dev)).In(t)
	pooled := Request(t, SpawnPool(t, near, pool.Config{Size: MiB / 2, Keep: 1}))
	packet := Must(Must(pool.SpawnQueue(Background, near, pool.QueueConfig{Keep: 1})).In(t).TryReserve(1)).In(t)
	stale := Must(pooled.Bytes()).In(t)
	require.NoError(t, near.Close(Background))

	next := Alloc(t, dev, MiB, actors.Zeroed())
	stale[0] = 1
	for _, err := range []error{
		ErrorOf(pooled.Bytes()), ErrorOf(pooled.WriteAt([]byte{1}, 0)), ErrorOf(pooled.ReadAt([]byte{1}, 0)), ErrorOf(packet.Bytes()),
		actors.Copy(Background, next, pooled),
	} {
		require.ErrorIs(t, err, core.ErrFreed)
	}
	require.Equal(t, MiB, bytes.Count(Contents(t, next), []byte{0}))
	require.NoError(t, packet.Release())
	Free(t, pooled, next)
}

func TestAMappedCopyPinsAsALocalOneDoes(t *testing.T) {
	dev := leaktest.Device(t, OnFile.Open(t), actors.WithLimit(8*MiB))
	near := Must(connect(dev)).In(t)
	b, writing := Alloc(t, near, MiB), NewBarrier("WriteAt")
	slow := Alloc(t, leaktest.Device(t, &Hooked{Device: devices.Sim(GiB), Before: writing.Hook}), MiB)
	copied := Async(func() error { return actors.Copy(Background, slow, b) })
	Receive(t, writing.Reached)
	Free(t, Must(b.Resize(Background, 1)).In(t))
	require.EqualValues(t, MiB, Stats(t, dev).Allocated)

	require.NoError(t, near.Close(Background))
	AwaitEmpty(t, dev)
	writing.Open()
	require.ErrorIs(t, Receive(t, copied), core.ErrFreed, "what it read was no longer the buffer")
	Free(t, slow)
}

func TestACopyBetweenTwoMappingsMayOverlap(t *testing.T) {
	dev := leaktest.Device(t, OnFile.Open(t), actors.WithLimit(8*MiB))
	one, other := Must(connect(dev)).In(t), Must(connect(dev)).In(t)
	defer one.Close(Background)
	defer other.Close(Background)
	b := Alloc(t, one, 4*MiB)
	same := Must(other.Buffer(b.Handle())).In(t)
	for _, at := range [][2]int{{100, 0}, {0, 100}} {
		want := Pattern(1, 4*MiB)
		Write(t, b, want)
		require.NoError(t, actors.Copy(Background, Must(same.Slice(at[0], 3*MiB)).In(t), Must(b.Slice(at[1], 3*MiB)).In(t)))
		copy(want[at[0]:], want[at[1]:][:3*MiB])
		require.True(t, bytes.Equal(want, Contents(t, b)))
	}
}
