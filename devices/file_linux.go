package devices

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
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

func describeFileSystem(stat *unix.Statfs_t) fileSystem {
	kind := uint32(stat.Type)
	block := int64(stat.Frsize) //nolint:unconvert // its type differs between processors
	return fileSystem{
		size:         int64(stat.Blocks) * block,
		free:         int64(stat.Bavail) * block,
		inMemory:     kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC || kind == unix.HUGETLBFS_MAGIC,
		zerosInPlace: kind == unix.EXT4_SUPER_MAGIC,
	}
}

// clearPages makes mapped pages read as zeros and leave memory, and keeps their blocks.
func (f *file) clearPages(pages []byte, offset int64) error {
	size := int64(len(pages))
	if f.zerosInPlace && fallocate(f.file, unix.FALLOC_FL_ZERO_RANGE, offset, size) == nil {
		return nil
	}
	if err := f.writeZeros(offset, len(pages)); err != nil {
		return err
	}
	// The pages leave the process now. The advice starts writing them out, after which the kernel can drop them from its cache.
	err := decommitPages(core.Block{Addr: addressOf(pages), Size: len(pages)})
	_ = unix.Fadvise(int(f.file.Fd()), offset, size, unix.FADV_DONTNEED)
	return err
}
