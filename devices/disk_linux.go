package devices

import (
	"os"

	"golang.org/x/sys/unix"
)

func createNameless(dir string) (*os.File, error) {
	f, err := os.OpenFile(dir, os.O_RDWR|os.O_EXCL|unix.O_TMPFILE, 0o600)
	if err != nil { // not every file system has O_TMPFILE; any other cause will come again
		return createAndUnlink(dir)
	}
	return f, nil
}

func preallocate(f *os.File, offset, size int64) error { return allocateBlocks(f, offset, size) }
