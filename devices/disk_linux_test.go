package devices

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
)

func newDisk(t *testing.T, dir string, capacity int64) *disk {
	d, err := Disk(dir, capacity)
	require.NoError(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d.(*disk)
}

func (d *disk) blockBytes(t *testing.T) int {
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(int(d.file.Fd()), &stat))
	return int(stat.Blocks * 512)
}

func TestADiskHasNoNameAndRefusesBadArguments(t *testing.T) {
	dir := t.TempDir()
	newDisk(t, dir, 1<<20)
	f, err := createAndUnlink(dir)
	require.NoError(t, err)
	defer f.Close()
	names, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, names)

	_, err = Disk(dir, 1)
	require.ErrorIs(t, err, core.ErrInvalid)
	_, err = Disk(filepath.Join(dir, "missing"), 1<<20)
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestADiskReusesScatteredRoomWithinItsCapacity(t *testing.T) {
	const capacity, small, slack = 16 << 20, 64 << 10, 256 << 10
	d := newDisk(t, t.TempDir(), capacity)
	if !d.hasHoles {
		t.Skip("this file system has no holes")
	}
	region, err := d.Reserve(4 * capacity)
	require.NoError(t, err)
	paged, err := core.NewPaged(d, region, d.PageSize(), capacity)
	require.NoError(t, err)
	blocks := make([]core.Block, capacity/small)
	for i := range blocks {
		blocks[i], err = paged.Alloc(small)
		require.NoError(t, err)
	}
	for i := 0; i < len(blocks); i += 2 {
		require.NoError(t, paged.Free(blocks[i]))
	}
	large, err := paged.Alloc(capacity / 2)
	require.NoError(t, err)
	require.InDelta(t, capacity, d.blockBytes(t), slack)
	require.NoError(t, paged.Free(large))
	require.NoError(t, paged.Flush())
	require.InDelta(t, capacity/2, d.blockBytes(t), slack)
}

func TestAFailedDiskIsErrDevice(t *testing.T) {
	d := newDisk(t, t.TempDir(), 1<<20)
	b, err := d.Alloc(1)
	require.NoError(t, err)
	require.NoError(t, d.file.Close())
	require.ErrorIs(t, d.ReadAt(make([]byte, 1), b.Addr), core.ErrDevice)
	require.ErrorIs(t, d.WriteAt(make([]byte, 1), b.Addr), core.ErrDevice)
	_, err = d.Alloc(1)
	require.ErrorIs(t, err, core.ErrDevice)
}

func TestAFullDiskIsOutOfMemory(t *testing.T) {
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=4m"); err != nil {
		t.Skip("this needs the right to mount: ", err)
	}
	t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, 0)) })
	d := newDisk(t, dir, 1<<30)
	require.EqualValues(t, 4<<20, d.Info().Capacity)
	require.True(t, d.InMemory())
	page, err := d.Alloc(1)
	require.NoError(t, err)
	_, err = d.Alloc(4 << 20)
	require.ErrorIs(t, err, core.ErrOutOfMemory)
	available, err := d.Available()
	require.NoError(t, err)
	require.EqualValues(t, 4<<20-page.Size, available, "the refusal kept no block")

	// This is all that a system does which cannot take blocks ahead.
	require.ErrorIs(t, d.expectRoom(4<<20), core.ErrOutOfMemory)
	require.ErrorIs(t, d.WriteAt(make([]byte, 5<<20), page.Addr), core.ErrOutOfMemory)
}
