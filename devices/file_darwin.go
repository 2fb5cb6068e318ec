package devices

import (
	"os"

	"golang.org/x/sys/unix"
)

// macOS preallocates only at the end of a file.
func allocateBlocks(f *os.File, offset, size int64) error {
	_, err := f.WriteAt(make([]byte, size), offset)
	return err
}

func punchHole(f *os.File, offset, size int64) error {
	// fpunchhole_t is the start of fstore_t.
	return unix.FcntlFstore(f.Fd(), unix.F_PUNCHHOLE, &unix.Fstore_t{Offset: offset, Length: size})
}
