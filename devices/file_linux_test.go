package devices

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
)

func TestFileRemovesOnlyLeftoversAndGivesBlocksBack(t *testing.T) {
	dir := t.TempDir()
	leftover := "allot-" + strings.Repeat("A", 26) + ".mem"
	others := []string{"allot-notes.mem", "data"}
	for _, name := range append(others, leftover) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("kept"), 0o600))
	}
	require.NoError(t, os.Symlink("data", filepath.Join(dir, strings.ReplaceAll(leftover, "A", "B"))))
	first, err := File(dir, 1<<30)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
	second, err := File(dir, 1<<30)
	require.NoError(t, err)
	require.NoFileExists(t, filepath.Join(dir, leftover))

	stat := func() (s unix.Stat_t) {
		require.NoError(t, unix.Stat(first.(*file).file.Name(), &s))
		return s
	}
	b, err := first.Alloc(8 << 20)
	require.NoError(t, err)
	require.GreaterOrEqual(t, stat().Blocks*512, int64(8<<20), "the blocks are real before they are touched")
	require.EqualValues(t, 0o600, stat().Mode&0o777)
	require.NoError(t, first.Free(b))
	require.Less(t, stat().Blocks*512, int64(1<<20))
	require.NoError(t, errors.Join(first.Close(), second.Close()))
	left, _ := os.ReadDir(dir)
	require.Len(t, left, 3)
	_, err = File(filepath.Join(dir, "missing"), 1<<30)
	require.ErrorIs(t, err, fs.ErrNotExist)
}

func TestAFailedFreeLeavesTheBlockMapped(t *testing.T) {
	d, err := File(t.TempDir(), 1<<30)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
	b, err := d.Alloc(1)
	require.NoError(t, err)
	isMapped := func() bool { return unix.Msync(bytesOf(b), unix.MS_ASYNC) == nil }

	require.NoError(t, d.(*file).file.Close()) // so that no hole can be punched
	require.ErrorIs(t, d.Free(b), core.ErrDevice)
	require.True(t, isMapped(), "an allocator keeps a block that it failed to free, and lends it again")
	require.ErrorIs(t, d.Close(), core.ErrDevice)
	require.False(t, isMapped())
}

func TestAFullTmpfsIsOutOfMemory(t *testing.T) {
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=4m"); err != nil {
		t.Skip("this needs the right to mount: ", err)
	}
	defer func() { require.NoError(t, unix.Unmount(dir, 0)) }()
	d, err := File(dir, 1<<30)
	require.NoError(t, err)
	require.EqualValues(t, 4<<20, d.Info().Capacity)
	require.True(t, d.(*file).InMemory())
	page, err := d.Alloc(1)
	require.NoError(t, err)
	available, err := d.(*file).Available()
	require.NoError(t, err)
	require.EqualValues(t, 4<<20-page.Size, available)
	_, err = d.Alloc(4 << 20)
	require.ErrorIs(t, err, core.ErrOutOfMemory)
	require.NoError(t, d.Free(page))
	b, err := d.Alloc(4 << 20)
	require.NoError(t, err)
	clear(bytesOf(b))
	require.NoError(t, d.Close())
}
