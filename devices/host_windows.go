package devices

import (
	"unsafe"

	"golang.org/x/sys/windows"

	"github.com/allot/allot/core"
)

func reservePages(size int, _ bool) (uintptr, error) {
	return windows.VirtualAlloc(0, uintptr(size), windows.MEM_RESERVE, windows.PAGE_NOACCESS)
}

func (*mapping) commit(b core.Block) error {
	_, err := windows.VirtualAlloc(b.Addr, uintptr(b.Size), windows.MEM_COMMIT, windows.PAGE_READWRITE)
	return err
}

func decommitPages(b core.Block) error {
	return windows.VirtualFree(b.Addr, uintptr(b.Size), windows.MEM_DECOMMIT)
}

func releasePages(b core.Block) error { return windows.VirtualFree(b.Addr, 0, windows.MEM_RELEASE) }

func readMachine() machine {
	// MEMORYSTATUSEX
	var status struct {
		length, _     uint32
		totalPhysical uint64
		_             [6]uint64
	}
	status.length = uint32(unsafe.Sizeof(status))
	query := windows.NewLazySystemDLL("kernel32.dll").NewProc("GlobalMemoryStatusEx")
	_, _, _ = query.Call(uintptr(unsafe.Pointer(&status))) // 0 on failure, which SpawnDevice reports
	return onlyRAM(int64(status.totalPhysical))
}
