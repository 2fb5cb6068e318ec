package devices

import (
	"errors"
	"fmt"
	"os"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices/internal/direct"
	"github.com/allot/allot/devices/internal/sizes"
)

// This file is Host on every system. The host_*.go files have the system calls.
//
// The problem: core.Paged wants far more addresses than there is memory, and freed memory must really go back to the system.
//
// The rule: Reserve maps addresses that cannot be accessed, and that cost no memory. Commit makes pages usable. Decommit returns
// their memory and keeps their addresses. Release unmaps the addresses.
//
// For example, Reserve of 64G uses no RAM. After a Commit of 1M, writing those pages uses 1M. A Decommit returns that 1M, and
// after another Commit the pages read as zeros.

// A cache line, and what AVX-512 and Arrow ask for.
const hostAlignment = 64

const hugePage = 2 << 20

type host struct {
	direct.Memory
	info   Info
	ram    int64 // bounds Alloc in place of the capacity, since the container may have grown
	page   int
	mapped map[core.Block]*mapping
	moves
	failure error // set once the system has taken reserved addresses away; no page is committed from then on
}

// A mapping is reserved addresses, from a multiple of the page size.
type mapping struct {
	core.Block
	whole    core.Block // as the system gave it, with the padding that aligns Block
	writable []bool     // on Unix, which parts commit has made writable
}

// Host returns ordinary memory, mapped from the system and unknown to the garbage collector and the race detector.
// Blocks are 64-byte aligned. Its capacity is the machine's RAM, or the container's limit at the time of the call if that is lower.
func Host(opts ...Option) Device {
	m := readMachine()
	h := &host{info: describe("host", m.total, hostAlignment, opts), ram: m.ram, page: os.Getpagesize(), mapped: map[core.Block]*mapping{}}
	if settingsOf(opts).hugePages {
		h.page = max(h.page, hugePage)
	}
	return h
}

func (h *host) Info() Info    { return h.info }
func (h *host) PageSize() int { return h.page }

func (h *host) Alloc(size int) (core.Block, error) { return allocPages(h, h.info.Place, h.ram, size) }

// allocPages is the Alloc of a device that has pages: it reserves whole pages, and commits them all.
func allocPages(pager Pager, place core.Place, most int64, size int) (core.Block, error) {
	size, err := sizes.Round(place, most, size, pager.PageSize())
	if size == 0 {
		return core.Block{}, err
	}
	b, err := pager.Reserve(size)
	if err != nil {
		return core.Block{}, err
	}
	if err := pager.Commit(b); err != nil {
		return core.Block{}, errors.Join(err, pager.Release(b))
	}
	return b, nil
}

func (h *host) Free(b core.Block) error { return h.Release(b) }

func (h *host) Reserve(size int) (core.Block, error) {
	// The system aligns only to its own page size, so ask for enough more to find a multiple of ours.
	padded := size + h.page - os.Getpagesize()
	addr, err := reservePages(padded, h.page == hugePage)
	if err != nil {
		return core.Block{}, h.info.failed(core.ErrOutOfMemory, "reserve", size, err)
	}
	b := core.Block{Addr: addr + -addr&uintptr(h.page-1), Size: size}
	h.mapped[b] = &mapping{Block: b, whole: core.Block{Addr: addr, Size: padded}}
	return b, nil
}

func (h *host) Release(b core.Block) error {
	if h.mapped[b] == nil {
		return h.info.notOurs(b)
	}
	if err := h.unmap(h.mapped[b].whole); err != nil {
		return h.info.failed(core.ErrDevice, "release", b.Size, err)
	}
	delete(h.mapped, b)
	return nil
}

func (h *host) Commit(b core.Block) error {
	if err := h.makeWritable(b); err != nil {
		return err
	}
	h.mend(b)
	return h.failure
}

func (h *host) makeWritable(b core.Block) error {
	if h.failure != nil {
		return h.failure
	}
	m := h.mappingOf(b)
	if m == nil {
		return fmt.Errorf("%w: %v: %d bytes at %#x are not reserved", core.ErrInvalid, h.info.Place, b.Size, b.Addr)
	}
	return h.info.failed(core.ErrOutOfMemory, "commit", b.Size, m.commit(b))
}

// mappingOf gives the mapping in which a block begins, or nil.
func (h *host) mappingOf(b core.Block) *mapping {
	if m := h.mapped[b]; m != nil { // Alloc makes a mapping for each block, so there may be too many to search
		return m
	}
	for _, m := range h.mapped { // under core.Paged there are only a few
		if b.Addr-m.Addr < uintptr(m.Size) {
			return m
		}
	}
	return nil
}

func (h *host) Decommit(b core.Block) error {
	return h.info.failed(core.ErrDevice, "decommit", b.Size, decommitPages(b))
}

func (h *host) Close() (err error) {
	for b := range h.mapped {
		err = errors.Join(err, h.Release(b))
	}
	return err
}

// GivesZeros tells the actor that it need not clear a page that is fresh from the kernel.
func (*host) GivesZeros() {}
