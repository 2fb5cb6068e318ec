package core

// Controls are the calls of Paged and Growing that only a device actor needs. A program has no use for them, and they change with
// that actor, so they are not exported methods. Instead, the constructors hand them to a Pager or Allocator that has a method
// TakeControls(Controls).
type Controls struct {
	_      struct{}
	InUse  func() int64
	Resize func(b Block, size int) (Block, error)
	Trim   func(choose func(cached Block) Block) (done bool, err error)
	Avoid  func(placing, returning func(Block) Block)

	Walk func(from Block, up bool, visit func(next Block, isLive, isHole bool) bool)

	// These are for the blocks of a share or claim, which shares no page or chunk with another.
	AllocApart  func(terms Tenancy, size, most, alignment int) (Block, error)
	FreeApart   func(tenant uint32, b Block) error
	ResizeApart func(terms Tenancy, b Block, size int) (Block, error)
	Footprint   func(tenant uint32) (footprint, largestGap int)

	// These are nil without pages.
	CutHead       func(tenant uint32, b Block, at uintptr) (Block, error)
	Narrow        func(room, keep int64) error
	AllocGrowable func(size, most, alignment int) (Block, error)

	// This is nil for a Paged.
	AllocInHole func(size, alignment int) (b Block, found bool)
}

// An addressSource is a Pager that has another region when no hole is large enough.
type addressSource interface {
	MoreAddresses(least int) (Block, error)
}

// A mover is a Pager that can put the memory of committed pages behind bare ones, which is far quicker than to give it back and take new.
type mover interface {
	// Move leaves from bare, unless it fails. It reports whether as many pages at to are now committed.
	Move(to uintptr, from Block) (moved bool, err error)
}

// handOver gives an allocator's controls to the layer below it, if that layer takes them.
func handOver(below any, controls Controls) {
	if taker, takes := below.(interface{ TakeControls(Controls) }); takes {
		taker.TakeControls(controls)
	}
}

// avoid keeps an allocator away from memory that is free, but that queued work, such as a GPU kernel, still uses. Given a range,
// placing returns its first part in which no block may be placed, and returning its first part that may not be given back. Each
// returns the zero Block if there is no such part, and nil avoids nothing. Avoided memory can cause ErrOutOfMemory, and Flush and
// trim leave it alone.
func (s *space) avoid(placing, returning func(Block) Block) {
	s.unplaceable, s.unreturnable = placing, returning
}

// walk visits what lies above or below a live block, nearest first, until visit gives false or the chunk or region ends. What is neither
// live nor a hole is kept for one tenant, or for one block to grow into.
func (s *space) walk(from Block, up bool, visit func(next Block, isLive, isHole bool) bool) {
	for r := *s.live.find(s.segments, from); r != 0; {
		if up {
			r = s.segments[r].next
		} else {
			r = s.segments[r].prev
		}
		on := s.segments[r].list
		if r == 0 || !visit(s.segments[r].block(), on == inUse && !s.isGap(r), on == front || on == back) {
			return
		}
	}
}
