//go:build linux || darwin

package sharedfile

import (
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func identityOf(info fs.FileInfo) string {
	stat := info.Sys().(*syscall.Stat_t)
	return fmt.Sprintf("%s %d %d", bootID(), stat.Dev, stat.Ino)
}

func mapFile(file *os.File, size int) ([]byte, error) {
	return unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

func makePrivate(view []byte) error {
	const flags = unix.MAP_PRIVATE | unix.MAP_ANON | unix.MAP_NORESERVE | unix.MAP_FIXED
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&view[0]), uintptr(len(view)), unix.PROT_READ|unix.PROT_WRITE, flags)
	return err
}

func unmapAll(views *[][]byte) {
	for _, view := range *views {
		_ = unix.Munmap(view) // nobody is left to tell
	}
}
