package sharedfile_test

import (
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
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

	dev := leaktest.Device(t, OnFile.Open(t), actors.WithLimit(MiB))
	b := Alloc(t, dev, 1)
	path, _, _ := b.File()
	require.NoError(t, errors.Join(os.Remove(path), os.WriteFile(path, []byte("another machine's"), 0o600)))
	require.ErrorContains(t, ErrorOf(connect(dev)), "not the device's own file")
	Free(t, b, onHost)
	require.NoError(t, dev.Close(Background))
	require.FileExists(t, path)
}
