package devices

import (
	"fmt"
	"sync"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices/internal/sizes"
)

// The figures of NVIDIA's cards.
const (
	simAlignment = 256
	simPage      = 2 << 20
)

// Addresses are never used twice, so that a stale one faults. They start far from 0 for the same reason.
const simFirstAddress = 1 << 40

type sim struct {
	info Info

	mu       sync.RWMutex // copies run beside the calls that change the maps
	next     uintptr
	used     int64
	blocks   map[core.Block]bool
	reserved map[core.Block]bool
	pages    map[uintptr]*simPageData // by page number; a page is here while it can be accessed
	streams  map[uintptr]*simStream
}

// Sim returns a simulated GPU of the given capacity: 256-byte alignment, 2 MiB pages, real copies, no Bytes, and
// streams whose work really runs later. An access outside committed memory is core.ErrDevice.
// Memory that was never written costs almost no RAM, so it can model a card far larger than the machine.
func Sim(capacity int64, opts ...Option) Device {
	return &sim{
		info:     describe("sim", capacity, simAlignment, opts),
		next:     simFirstAddress,
		blocks:   map[core.Block]bool{},
		reserved: map[core.Block]bool{},
		pages:    map[uintptr]*simPageData{},
		streams:  map[uintptr]*simStream{},
	}
}

func (s *sim) Info() Info  { return s.info }
func (*sim) PageSize() int { return simPage }

// pagesOf gives the number of a block's first page, and of the one after its last.
func pagesOf(b core.Block) (first, end uintptr) {
	return b.Addr / simPage, (b.Addr + uintptr(b.Size) + simPage - 1) / simPage
}

// addresses returns size addresses that were never used, with an unused page after them so that an overrun faults.
func (s *sim) addresses(size int) (core.Block, error) {
	b := core.Block{Addr: s.next, Size: size}
	_, end := pagesOf(b)
	if size <= 0 || (end+1)*simPage <= s.next {
		return core.Block{}, fmt.Errorf("%w: %v has no %d addresses", core.ErrOutOfMemory, s.info.Place, size)
	}
	s.next = (end + 1) * simPage
	return b, nil
}

// back counts a block against the capacity, and makes its pages accessible. unback undoes that. The caller holds mu.
func (s *sim) back(b core.Block) error {
	if int64(b.Size) > s.info.Capacity-s.used {
		return fmt.Errorf("%w: %v: %d bytes asked, %d of %d in use", core.ErrOutOfMemory, s.info.Place, b.Size, s.used, s.info.Capacity)
	}
	s.used += int64(b.Size)
	for page, end := pagesOf(b); page < end; page++ {
		s.pages[page] = new(simPageData)
	}
	return nil
}

func (s *sim) unback(b core.Block) {
	s.used -= int64(b.Size)
	for page, end := pagesOf(b); page < end; page++ {
		delete(s.pages, page)
	}
}

func (s *sim) Alloc(size int) (core.Block, error) {
	size, err := sizes.Round(s.info.Place, s.info.Capacity, size, simAlignment)
	if size == 0 {
		return core.Block{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.addresses(size)
	if err == nil {
		err = s.back(b)
	}
	if err != nil {
		return core.Block{}, err
	}
	s.blocks[b] = true
	return b, nil
}

func (s *sim) Free(b core.Block) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.blocks[b] {
		return s.info.notOurs(b)
	}
	delete(s.blocks, b)
	s.unback(b)
	return nil
}

func (s *sim) Reserve(size int) (core.Block, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.addresses(size)
	if err == nil {
		s.reserved[b] = true
	}
	return b, err
}

func (s *sim) Release(b core.Block) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.reserved[b] {
		return s.info.notOurs(b)
	}
	delete(s.reserved, b)
	first, end := pagesOf(b)
	for page := range s.pages {
		if first <= page && page < end {
			s.unback(core.Block{Addr: page * simPage, Size: simPage})
		}
	}
	return nil
}

func (s *sim) Commit(b core.Block) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.expectPages(b, false); err != nil {
		return err
	}
	return s.back(b)
}

func (s *sim) Decommit(b core.Block) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.expectPages(b, true); err != nil {
		return err
	}
	s.unback(b)
	return nil
}

// expectPages is as strict as a driver: b must be whole reserved pages, all committed or all not.
func (s *sim) expectPages(b core.Block, committed bool) error {
	valid := false
	for r := range s.reserved {
		valid = valid || b.Addr >= r.Addr && b.Size > 0 && b.Size <= r.Size && b.Addr-r.Addr <= uintptr(r.Size-b.Size)
	}
	valid = valid && (b.Addr|uintptr(b.Size))%simPage == 0
	for page, end := pagesOf(b); valid && page < end; page++ {
		valid = committed == (s.pages[page] != nil)
	}
	if !valid {
		return fmt.Errorf("%w: %v: %d bytes at %#x are not whole reserved pages with committed=%t",
			core.ErrInvalid, s.info.Place, b.Size, b.Addr, committed)
	}
	return nil
}

func (s *sim) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.blocks)
	clear(s.reserved)
	clear(s.pages)
	s.used = 0
	return nil
}
