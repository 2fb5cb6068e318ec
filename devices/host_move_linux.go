package devices

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices/internal/direct"
)

// This file moves Host's pages to other addresses.
//
// The problem: near its limit, a device must give back cached pages in one place to have new ones in another. The kernel zeroes and
// faults those in at a fifth of the speed at which warm memory is filled.
//
// The rule: mremap moves the pages instead, with their advice. Each move splits the kernel's mappings, of which a process may have some
// 65,000. So the seams between mappings are counted, and past a bound nothing moves. Bare pages lose their seams to one new
// mapping, when they are committed again or when a whole hole has gone back.

const (
	// A shorter piece is quicker to drop, and would leave many seams.
	leastMoved = 64 << 10
	mostSeams  = 16 << 10
)

// moves is what a Host remembers of its moves.
type moves struct {
	seams seams
	lost  core.Block // the addresses that the host's failure is about, which others may have mapped since
}

// allSeams counts the seams of every Host in the process.
var allSeams atomic.Int64

// seams is the addresses at which a Host's mappings may be split, in order.
type seams []uintptr

// within gives the indexes of the first seam in a range, its ends included, and of the first one past that.
func (s seams) within(from, to uintptr) (first, end int) {
	first, _ = slices.BinarySearch(s, from)
	end, _ = slices.BinarySearch(s, to+1)
	return first, end
}

// areMany reports whether a range has more than the two seams that one new mapping would leave.
func (s seams) areMany(from, to uintptr) bool {
	first, end := s.within(from, to)
	return end-first > 2
}

// replace notes that a range has only the given seams.
func (s *seams) replace(from, to uintptr, with ...uintptr) {
	first, end := s.within(from, to)
	*s = slices.Replace(*s, first, end, with...)
	allSeams.Add(int64(len(with) - (end - first)))
}

// Move is for the actor, which has core.Paged use it. The pages at to hold nothing in particular afterwards.
func (h *host) Move(to uintptr, from core.Block) (moved bool, err error) {
	target := core.Block{Addr: to, Size: from.Size}
	if from.Size < leastMoved || allSeams.Load() >= mostSeams || h.makeWritable(target) != nil || isLocked(from) || isLocked(target) || !canMove() {
		return false, h.Decommit(from)
	}
	left := from // what has neither been moved nor dropped
	for at, end := from.Addr, from.Addr+uintptr(from.Size); at < end; {
		next := end
		if i, _ := h.seams.within(at+1, end); i < len(h.seams) {
			next = min(h.seams[i], end) // piece by piece, so that short ones are dropped and their seams mended
		}
		piece, into := core.Block{Addr: at, Size: int(next - at)}, to+at-from.Addr
		if piece.Size >= leastMoved && h.movePiece(into, piece) {
			h.dropInstead(to+left.Addr-from.Addr, core.Block{Addr: left.Addr, Size: int(at - left.Addr)})
			left = core.Block{Addr: next, Size: int(end - next)}
		}
		at = next
	}
	if left == from {
		return false, cmp.Or(h.failure, h.Decommit(from))
	}
	h.dropInstead(to+left.Addr-from.Addr, left)
	return h.failure == nil, h.failure
}

// dropInstead is for a part of a move that is too late to fail.
func (h *host) dropInstead(to uintptr, from core.Block) {
	if from.Size > 0 {
		_ = decommitPages(from) // that fails only for a range that is not mapped
		h.mend(core.Block{Addr: to, Size: from.Size})
	}
}

// isLocked reports whether any of the pages is locked, as by mlockall. A new mapping in their place would not be, and a move may unlock the
// whole mapping that it leaves, with its live blocks. On anonymous memory this msync does nothing but refuse a lock.
func isLocked(b core.Block) bool {
	return unix.Msync(bytesOf(b), unix.MS_ASYNC|unix.MS_INVALIDATE) != nil
}

const mayMove, fixed, dontUnmap = 1, 2, 4

// canMove reports whether pages can be moved, and their old place be used as before. qemu takes that place for unmapped, and from then on
// only pretends to drop pages there. They would stay resident, and show their old bytes to a holder who was promised zeros.
var canMove = sync.OnceValue(func() bool {
	page, err := unix.Mmap(-1, 0, unix.Getpagesize(), readWrite, mapFlags)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(page) }() // it was mapped a moment ago
	size := uintptr(len(page))
	addr, _, errno := unix.Syscall6(unix.SYS_MREMAP, addressOf(page), size, size, mayMove|dontUnmap, 0, 0)
	if errno != 0 {
		return false
	}
	_ = releasePages(core.Block{Addr: addr, Size: len(page)}) // so was this
	page[0] = 1
	return decommitPages(core.Block{Addr: addressOf(page), Size: len(page)}) == nil && page[0] == 0
})

// crossesSeams says that one call may move several mappings, as it may since Linux 6.17.
var crossesSeams = sync.OnceValue(func() bool {
	var system unix.Utsname
	var major, minor int
	_ = unix.Uname(&system) // cannot fail
	_, _ = fmt.Sscanf(unix.ByteSliceToString(system.Release[:]), "%d.%d", &major, &minor)
	return major > 6 || major == 6 && minor >= 17
})

// movePiece reports whether the pages have left.
//
// An older kernel unmaps the target before it looks at the source, and would leave a hole in our addresses if the source then turned out
// to have a seam that is not ours. There a piece goes by way of addresses that the kernel picks.
func (h *host) movePiece(to uintptr, from core.Block) bool {
	if h.failure != nil {
		return false
	}
	size, source, flags := uintptr(from.Size), from.Addr, uintptr(mayMove|fixed|dontUnmap)
	if !crossesSeams() {
		between, _, errno := unix.Syscall6(unix.SYS_MREMAP, from.Addr, size, size, mayMove|dontUnmap, 0, 0)
		if errno != 0 {
			return errno == unix.EFAULT && h.moveHalves(to, from)
		}
		source, flags = between, mayMove|fixed
	}
	if _, _, errno := unix.Syscall6(unix.SYS_MREMAP, source, size, size, flags, to, 0); errno != 0 {
		if source != from.Addr {
			_ = releasePages(core.Block{Addr: source, Size: from.Size}) // it was mapped a moment ago
		}
		h.mapAfresh(core.Block{Addr: to, Size: from.Size}) // the call may have unmapped the target, or have moved some pages there
		return false
	}
	h.seams.replace(to, to+size, to, to+size)
	return true
}

// moveHalves is for a piece with a seam that we do not know of.
func (h *host) moveHalves(to uintptr, from core.Block) bool {
	if from.Size < 2*max(leastMoved, h.page) {
		return false
	}
	half := from.Size / 2 &^ (h.page - 1)
	for _, part := range [...]core.Block{{Addr: from.Addr, Size: half}, {Addr: from.Addr + uintptr(half), Size: from.Size - half}} {
		if into := to + part.Addr - from.Addr; !h.movePiece(into, part) {
			h.dropInstead(into, part)
		}
	}
	return true
}

// Mend is for the actor, which has core.Paged call it for a hole that has just lost its last page. It leaves alone the parts that were
// never made writable: they have no seam inside, and may be terabytes.
func (h *host) Mend(bare core.Block) {
	from, end := bare.Addr, bare.Addr+uintptr(bare.Size)
	if !h.seams.areMany(from, end) {
		return
	}
	m := h.mappingOf(bare)
	for i := (from - m.Addr) / m.partSize(); from < end; i++ {
		start := m.Addr + i*m.partSize()
		if start < end && m.writable[i] {
			continue
		}
		if start > from {
			h.mend(core.Block{Addr: from, Size: int(min(start, end) - from)})
		}
		from = start + m.partSize()
	}
}

// mend makes one mapping of the bare, writable pages between the first seam in a range and the last.
func (h *host) mend(bare core.Block) {
	from, to := bare.Addr, bare.Addr+uintptr(bare.Size)
	if h.seams.areMany(from, to) && h.failure == nil && !isLocked(bare) {
		first, end := h.seams.within(from, to)
		h.mapAfresh(core.Block{Addr: h.seams[first], Size: int(h.seams[end-1] - h.seams[first])})
	}
}

// mapOver replaces whatever is mapped in a range. Tests make it fail.
var mapOver = func(b core.Block) error {
	_, err := unix.MmapPtr(-1, 0, direct.Pointer(b.Addr), uintptr(b.Size), readWrite, mapFlags|unix.MAP_FIXED)
	return err
}

// mapAfresh leaves a range writable and all zero, or else fails the host.
//
// Where the new mapping is refused, as when the process has too many, the old ones mostly stand, and it is enough to drop their pages. But
// this call, or a move that failed before it, may have unmapped them first. The system may then give those addresses to anybody.
func (h *host) mapAfresh(bare core.Block) {
	switch err := mapOver(bare); {
	case err == nil:
		adviseReserved(bytesOf(bare), h.page == hugePage)
		adviseWritable(bytesOf(bare))
		end := bare.Addr + uintptr(bare.Size)
		h.seams.replace(bare.Addr, end, bare.Addr, end)
	case !isMapped(bare) || decommitPages(bare) != nil:
		h.lost, h.failure = bare, h.info.failed(core.ErrDevice, "restore the mapping of", bare.Size, err)
	}
}

func isMapped(b core.Block) bool { return unix.Msync(bytesOf(b), unix.MS_ASYNC) == nil }

// unmap releases what Reserve has mapped, but for addresses that were lost.
func (h *host) unmap(whole core.Block) error {
	end := whole.Addr + uintptr(whole.Size)
	parts := []core.Block{whole}
	if lostEnd := h.lost.Addr + uintptr(h.lost.Size); whole.Addr <= h.lost.Addr && h.lost.Addr < end {
		parts = []core.Block{{Addr: whole.Addr, Size: int(h.lost.Addr - whole.Addr)}, {Addr: lostEnd, Size: int(end - lostEnd)}}
	}
	for _, part := range parts {
		if part.Size == 0 {
			continue
		}
		if err := releasePages(part); err != nil {
			return err
		}
	}
	h.seams.replace(whole.Addr, end)
	return nil
}
