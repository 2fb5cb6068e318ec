package devices

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
)

// inPieces gives a File that works as on a disk, whatever dir is on, and the pages of four pieces.
func inPieces(t *testing.T, dir string) (f *file, pages func(first, count int) core.Block) {
	d, err := File(dir, 1<<30)
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip(err)
	}
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, d.Close()) })
	f = d.(*file)
	f.inMemory = false
	_, err = f.Reserve(f.PageSize()) // which must not shift the next mapping within its pieces
	require.NoError(t, err)
	region, err := f.Reserve(4 * pieceSize)
	require.NoError(t, err)
	return f, func(first, count int) core.Block {
		return core.Block{Addr: region.Addr + uintptr(first*f.PageSize()), Size: count * f.PageSize()}
	}
}

func requirePieces(t *testing.T, f *file, want int) {
	t.Helper()
	var stat unix.Stat_t
	require.NoError(t, unix.Fstat(int(f.file.Fd()), &stat))
	require.InDelta(t, want*pieceSize, stat.Blocks*512, 64<<10, "bytes of blocks, with some for the file system's own records")
	require.Len(t, f.pieces, want)
}

func setAll(b core.Block, value byte) { copy(bytesOf(b), bytes.Repeat([]byte{value}, b.Size)) }

func requireAll(t *testing.T, b core.Block, value byte) {
	t.Helper()
	require.Equal(t, b.Size, bytes.Count(bytesOf(b), []byte{value}))
}

// isResident reports whether the process has the page at addr, by the top bit of its entry in pagemap.
func isResident(t *testing.T, addr uintptr) bool {
	pagemap, err := os.Open("/proc/self/pagemap")
	if err != nil {
		t.Skip(err)
	}
	defer pagemap.Close()
	var entry [8]byte
	_, err = pagemap.ReadAt(entry[:], int64(addr)/int64(os.Getpagesize())*8)
	require.NoError(t, err)
	return binary.NativeEndian.Uint64(entry[:])>>63 == 1
}

func TestAPieceKeepsItsBlocksUntilItsLastPageGoes(t *testing.T) {
	for _, inPlace := range []bool{true, false} {
		f, pages := inPieces(t, t.TempDir())
		f.zerosInPlace = f.zerosInPlace && inPlace
		perPiece := pieceSize / f.PageSize()
		all, middle := pages(perPiece-2, perPiece+4), pages(perPiece-1, perPiece+2)
		first, last := pages(perPiece-2, 1), pages(2*perPiece+1, 1)
		require.NoError(t, f.Commit(all))
		requirePieces(t, f, 3)
		setAll(all, 1)

		require.NoError(t, f.Decommit(middle))
		requirePieces(t, f, 2)
		require.False(t, isResident(t, middle.Addr))
		require.NoError(t, f.Commit(middle))
		requireAll(t, middle, 0)
		requireAll(t, first, 1)
		requireAll(t, last, 1)

		require.NoError(t, errors.Join(f.Decommit(first), f.Decommit(middle)))
		requirePieces(t, f, 1)
		require.NoError(t, f.Release(pages(0, 4*perPiece)))
		requirePieces(t, f, 0)
	}
}

func TestAFailedCommitKeepsLivePagesAndTakesNothing(t *testing.T) {
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=5m"); err != nil {
		t.Skip("this needs the right to mount: ", err)
	}
	t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, 0)) })
	f, pages := inPieces(t, dir)
	require.NoError(t, f.Commit(pages(0, 1)))
	setAll(pages(0, 1), 1)
	require.ErrorIs(t, f.Commit(pages(1, 2*pieceSize/f.PageSize())), core.ErrOutOfMemory)
	requirePieces(t, f, 1)
	requireAll(t, pages(0, 1), 1)
	available, err := f.Available()
	require.NoError(t, err)
	require.EqualValues(t, pieceSize, available, "of the 3 MiB left, only a whole piece can be had")
}
