package memory

import (
	"cmp"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/request"
)

// This file places and resizes a block whose request has terms: a tenant, a stream, room to grow, or room to leave.

// Spec is all that a block can be asked to be.
type Spec struct {
	Size, Alignment int
	Most            int            // the size that it may grow to in place, or 0
	Stream          request.Stream // whose busy ranges it may take, or nil
	Leave           int64          // bytes that must still fit beside it
	Tenancy
	Inspects   bool // Inspect will follow
	isPart     bool // it is one of a request for several blocks
	cachedOnly bool // Plan has put a chunk for it in the cache, so it takes no new one
}

// SetsAside reports whether a block that may grow to most gets addresses for that, and not memory. To set aside less than a page
// would take a whole one.
func (m *Memory) SetsAside(most int) bool { return m.driver.paged != nil && int64(most) >= m.Page() }

// extent gives the bytes that a block takes, and the addresses that are set aside for it, if any.
func (m *Memory) extent(spec Spec) (size, most int) {
	size = m.round(max(spec.Size, 1))
	if m.SetsAside(spec.Most) {
		return size, max(m.round(spec.Most), size)
	}
	return max(size, m.round(spec.Most)), 0
}

// Place gives a block.
func (m *Memory) Place(spec Spec) (block core.Block, _ error) {
	size, most := m.extent(spec)
	if m.isChunked() && !spec.isPart {
		spec.Ahead = 0 // a chunk that is cut to fit wastes nothing
	}
	m.setTerms(spec)
	defer m.setTerms(Spec{})
	defer func() { m.countForUser(spec.Tenant, block, +1) }()
	if spec.Leave > 0 && (spec.Tenant == 0 || m.BusyBytes() > 0) { // otherwise a tenant's MostCost already leaves that room
		return m.allocLeaving(spec, size, most)
	}
	return m.alloc(size, most, spec.Alignment)
}

// setTerms tells the parts below the allocator what they must know of the Spec that is being placed.
func (m *Memory) setTerms(spec Spec) {
	if m.busy != nil {
		m.busy.stream = spec.Stream
	}
	if m.placement != nil {
		m.placement.cachedOnly, m.placement.tenancy = spec.cachedOnly, spec.Tenancy
	}
	m.driver.contents.notesFresh = spec.Inspects && m.knowsContents()
}

// allocLeaving is alloc after which spec.Leave bytes must still be free: what is set aside for shares and claims. A block that takes no
// further page or chunk may always be placed.
func (m *Memory) allocLeaving(spec Spec, size, most int) (core.Block, error) {
	if m.isChunked() && spec.Tenant == 0 {
		return m.allocBesideRoom(size, spec.Alignment, spec.Leave)
	}
	inUse := m.InUse()
	m.driver.mostChunk = max(m.driver.space()-spec.Leave, int64(size)) // for a user's allocator
	block, err := m.alloc(size, most, spec.Alignment)
	m.driver.mostChunk = 0
	if err != nil || m.InUse() == inUse || m.leaves(spec.Leave, block) {
		return block, err
	}
	return core.Block{}, cmp.Or(m.free(block), core.ErrOutOfMemory)
}

// leaves reports whether size bytes are free, and used by no stream work, now that a block has been placed.
func (m *Memory) leaves(size int64, placed core.Block) bool {
	rest := m.Room() - m.InUse() - size
	return size <= 0 || rest >= 0 && (m.BusyBytes() == 0 || m.busy.keepsAtMost(rest, placed))
}

// Resize changes a block's size in place, and gives core.ErrTooLarge if the addresses above it are taken. It returns the block as it
// then is, also with an error. With checks on, a block that is not pinned may get another address all the same.
func (m *Memory) Resize(block core.Block, spec Spec, pinned bool) (core.Block, error) {
	size, _ := m.extent(spec)
	size += int(-block.Addr & uintptr(spec.Alignment-1)) // a user's allocator pads
	before, inUse := m.countedAs(block), m.InUse()
	m.setTerms(Spec{Inspects: spec.Inspects, Tenancy: spec.Tenancy})
	defer m.setTerms(Spec{})
	m.driver.refused = false
	block, err := m.resizeTo(block, size, spec.Alignment, pinned)
	if err == nil && m.InUse() > inUse && !m.leaves(spec.Leave, block) {
		block, err = m.resizeTo(block, before.Size, spec.Alignment, pinned)
		err = cmp.Or(err, core.ErrOutOfMemory)
	}
	if err != nil || size < before.Size { // a growth that failed may have left pages cached too
		from, to := min(size, before.Size), max(size, before.Size)
		m.idle.noteFreed(core.Block{Addr: before.Addr + uintptr(from), Size: max(to-from, 1)})
	}
	return block, m.driver.blame(err)
}

func (m *Memory) resizeTo(block core.Block, size, alignment int, pinned bool) (core.Block, error) {
	if m.guarded != nil {
		return m.guarded.resize(block, size, alignment, !pinned)
	}
	return m.counted.Resize(block, size)
}
