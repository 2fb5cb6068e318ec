package devices

import (
	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices/internal/direct"
)

// macOS takes madvise as a hint, so fresh pages are mapped over the old ones.
func decommitPages(b core.Block) error {
	_, err := unix.MmapPtr(-1, 0, direct.Pointer(b.Addr), uintptr(b.Size), readWrite, mapFlags|unix.MAP_FIXED)
	return err
}

func readMachine() machine {
	bytes, _ := unix.SysctlUint64("hw.memsize") // 0 on failure, which SpawnDevice reports
	return onlyRAM(int64(bytes))
}

func adviseReserved([]byte, bool) {}
func adviseWritable([]byte)       {}
