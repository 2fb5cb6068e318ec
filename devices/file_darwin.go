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
