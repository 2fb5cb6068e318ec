package devices

import (
	"os"

	"golang.org/x/sys/unix"
)

// allocateBlocks writes zeros, because macOS preallocates only at the end of a file.
func allocateBlocks(f *os.File, offset, size int64) error {
	_, err := f.WriteAt(make([]byte, size), offset)
	return err
}

func punchHole(f *os.File, offset, size int64) error {
	// Package unix has no fpunchhole_t, but fstore_t begins with the same layout.
	return unix.FcntlFstore(f.Fd(), unix.F_PUNCHHOLE, &unix.Fstore_t{Offset: offset, Length: size})
}

func describeFileSystem(stat *unix.Statfs_t) fileSystem {
	return fileSystem{
		size:     int64(stat.Blocks) * int64(stat.Bsize),
		free:     int64(stat.Bavail) * int64(stat.Bsize),
		inMemory: unix.ByteSliceToString(stat.Fstypename[:]) == "tmpfs",
	}
}

// clearPages makes mapped pages read as zeros, and keeps their blocks. That they leave memory is only a hint here.
func (f *file) clearPages(pages []byte, offset int64) error {
	err := f.writeZeros(offset, len(pages))
	_ = unix.Madvise(pages, unix.MADV_DONTNEED)
	return err
}
