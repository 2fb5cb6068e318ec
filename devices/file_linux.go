package devices

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func fallocate(f *os.File, mode uint32, offset, size int64) error {
	for {
		if err := unix.Fallocate(int(f.Fd()), mode, offset, size); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func allocateBlocks(f *os.File, offset, size int64) error { return fallocate(f, 0, offset, size) }

func punchHole(f *os.File, offset, size int64) error {
	return fallocate(f, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, size)
}
