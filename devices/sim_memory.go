package devices

import (
	"fmt"
	"sync/atomic"

	"github.com/allot/allot/core"
)

// The simulator's bytes are on the Go heap, where the race detector sees them, in tiles made by their first write.
const simTile = 16 << 10

type (
	tile        [simTile]byte
	tileSlot    = atomic.Pointer[tile]
	simPageData struct {
		tiles atomic.Pointer[[simPage / simTile]tileSlot]
	}
)

// made gives what p points to, making it first if there is none.
func made[T any](p *atomic.Pointer[T]) *T {
	if p.Load() == nil {
		p.CompareAndSwap(nil, new(T))
	}
	return p.Load()
}

// visit calls each with the consecutive parts of a range, and each part's offset in it. Unless create is set, it skips
// the parts that were never written.
func (s *sim) visit(addr uintptr, size int, create bool, each func(part []byte, offset int)) error {
	for offset := 0; offset < size; {
		at := addr + uintptr(offset)
		s.mu.RLock()
		page := s.pages[at/simPage]
		s.mu.RUnlock()
		if page == nil {
			return fmt.Errorf("%w: %v: illegal address %#x", core.ErrDevice, s.info.Place, at)
		}
		if !create && page.tiles.Load() == nil {
			offset += simPage - int(at%simPage)
			continue
		}
		n := min(size-offset, simTile-int(at%simTile))
		if slot := &made(&page.tiles)[at%simPage/simTile]; create || slot.Load() != nil {
			each(made(slot)[at%simTile:][:n], offset)
		}
		offset += n
	}
	return nil
}

func (s *sim) ReadAt(p []byte, addr uintptr) error {
	clear(p)
	return s.visit(addr, len(p), false, func(part []byte, offset int) { copy(p[offset:], part) })
}

func (s *sim) WriteAt(p []byte, addr uintptr) error {
	return s.visit(addr, len(p), true, func(part []byte, offset int) { copy(part, p[offset:]) })
}

func (s *sim) Zero(addr uintptr, size int) error {
	return s.visit(addr, size, false, func(part []byte, _ int) { clear(part) })
}
