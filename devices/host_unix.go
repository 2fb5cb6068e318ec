//go:build linux || darwin

package devices

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices/internal/direct"
)

const (
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	mapFlags  = unix.MAP_PRIVATE | unix.MAP_ANON | unix.MAP_NORESERVE
	// A process may have only some 65,000 mappings, and each change of protection within one splits it. So protection
	// changes in parts, of which a mapping has at most this many.
	mostParts = 1024
)

func bytesOf(b core.Block) []byte { return direct.Bytes(b.Addr, b.Size) }

// reservePages gives addresses that cannot be accessed. So they count in no limit on data, no core dump and no overcommit.
func reservePages(size int, huge bool) (uintptr, error) {
	p, err := unix.MmapPtr(-1, 0, nil, uintptr(size), unix.PROT_NONE, mapFlags)
	if err == nil {
		adviseReserved(bytesOf(core.Block{Addr: uintptr(p), Size: size}), huge)
	}
	return uintptr(p), err
}

func (m *mapping) partSize() uintptr { return uintptr(m.Size/mostParts/hugePage+1) * hugePage }

// commit makes the parts of the mapping that a block touches writable, for good. The kernel backs a page when it is first touched.
// In a mapping of 1 GiB, for example, a part is 2 MiB: committing the first page makes 2 MiB writable, and the next 511 pages of
// 4 KiB need no system call.
func (m *mapping) commit(b core.Block) error {
	part := m.partSize()
	if m.writable == nil {
		m.writable = make([]bool, uintptr(m.Size-1)/part+1)
	}
	first, end := (b.Addr-m.Addr)/part, (b.Addr-m.Addr+uintptr(b.Size-1))/part+1
	if !slices.Contains(m.writable[first:end], false) {
		return nil
	}
	parts := bytesOf(m.Block)[first*part : min(end*part, uintptr(m.Size))]
	if err := unix.Mprotect(parts, readWrite); err != nil {
		return err
	}
	adviseWritable(parts)
	for i := first; i < end; i++ {
		m.writable[i] = true
	}
	return nil
}

func releasePages(b core.Block) error { return unix.MunmapPtr(direct.Pointer(b.Addr), uintptr(b.Size)) }
