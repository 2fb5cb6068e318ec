//go:build linux || darwin

package devices

import (
	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
)

// The whole range is writable from the start, and the kernel backs a page when it is first touched. Protecting pages
// one run at a time would split the mapping, and a process may have only some 65,000 mappings.
const (
	protection = unix.PROT_READ | unix.PROT_WRITE
	mapFlags   = unix.MAP_PRIVATE | unix.MAP_ANON | unix.MAP_NORESERVE
)

func reservePages(size int) (uintptr, error) {
	p, err := unix.MmapPtr(-1, 0, nil, uintptr(size), protection, mapFlags)
	return uintptr(p), err
}

func commitPages(core.Block) error { return nil }

func releasePages(b core.Block) error { return unix.MunmapPtr(pointerTo(b.Addr), uintptr(b.Size)) }
