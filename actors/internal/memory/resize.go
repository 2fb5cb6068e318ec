package memory

import (
	"cmp"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/request"
)

// Spec is all that a block can be asked to be.
type Spec struct {
	Size, Alignment int
	Most            int            // that it may grow to in place, or 0
	Stream          request.Stream // whose busy ranges it may take, or nil
	Leave           int64          // bytes that must still fit beside it
	cachedOnly      bool           // Plan has put a chunk for it in the cache, so it takes no new one
}

// Placed is the outcome of a Spec.
type Placed struct {
	core.Block
	Fresh         core.Block // a range that is known to be zero
	DriverRefused bool       // as for Alloc
}

// SetsAside reports whether a block that may grow to most gets addresses for that, and not memory. To set aside less than a page
// would take a whole one.
func (m *Memory) SetsAside(most int) bool { return m.driver.paged != nil && int64(most) >= m.Page() }

// extent gives the bytes that a block takes, and the addresses that are set aside for it, if any.
func (m *Memory) extent(spec Spec) (size, most int) {
	size = m.Round(max(spec.Size, 1))
	if m.SetsAside(spec.Most) {
		return size, max(m.Round(spec.Most), size)
	}
	return max(size, m.Round(spec.Most)), 0
}

// withFresh completes the outcome of work that may commit pages.
func (m *Memory) withFresh(work func() (Placed, error)) (Placed, error) {
	d := &m.driver
	if m.guarded != nil {
		d = &m.guarded.uncounted
	}
	d.fresh = core.Block{}
	placed, err := work()
	if d.commitsZeros() {
		placed.Fresh = d.fresh
	}
	return placed, err
}

// Place is Alloc for any Spec.
func (m *Memory) Place(spec Spec) (Placed, error) {
	size, most := m.extent(spec)
	if m.busy != nil {
		m.busy.For = spec.Stream
		defer func() { m.busy.For = nil }()
	}
	if spec.cachedOnly {
		m.placement.cachedOnly = true
		defer func() { m.placement.cachedOnly = false }()
	}
	return m.withFresh(func() (p Placed, err error) {
		if spec.Leave > 0 {
			p.Block, p.DriverRefused, err = m.allocLeaving(size, most, spec.Alignment, spec.Leave)
		} else {
			p.Block, p.DriverRefused, err = m.allocInAny(size, most, spec.Alignment)
		}
		return p, err
	})
}

// Resize changes a block in place; where it cannot, that is core.ErrTooLarge. The outcome has the block, also with an error. With
// checks on, one that is not pinned may get another address all the same.
func (m *Memory) Resize(block core.Block, spec Spec, pinned bool) (Placed, error) {
	size, _ := m.extent(spec)
	size += int(-block.Addr & uintptr(spec.Alignment-1)) // a user's allocator pads
	before := m.countedAs(block)
	return m.withFresh(func() (p Placed, err error) {
		m.driver.refused = false
		p.Block, err = m.resizeTo(block, size, spec.Alignment, pinned)
		p.DriverRefused = m.driver.refused
		if err == nil && size > before.Size && !m.Leaves(spec.Leave) {
			p.Block, err = m.resizeTo(p.Block, before.Size, spec.Alignment, pinned)
			err = cmp.Or(err, core.ErrOutOfMemory)
		}
		if err != nil || size < before.Size {
			m.idle.noteFreed(core.Block{Addr: before.Addr + uintptr(min(size, before.Size)), Size: max(size-before.Size, before.Size-size, 1)})
		}
		return p, err
	})
}

func (m *Memory) resizeTo(block core.Block, size, alignment int, pinned bool) (core.Block, error) {
	if m.guarded != nil {
		return m.guarded.resize(block, size, alignment, !pinned)
	}
	return m.counted.Resize(block, size)
}
