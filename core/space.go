package core

import "fmt"

// This file has the space, the record of free and used addresses that BestFit, Buffered, Growing and Paged all build on.
//
// The problem: an allocator must find a free range by size, find a live block by address, and merge free neighbours, all in tens of
// nanoseconds. It cannot keep headers in the memory itself, which may be on a GPU.
//
// The rule: each region of addresses is cut into segments, chained in address order. A segment is live (handed out, and found
// through an addressIndex) or a hole (free, and filed in a sizeIndex). Free neighbours always merge, but never across the edge of a
// region. Segments link by index and hold no pointer, so the collector never scans them.
//
// For example, carving 30 and then 20 bytes from a region of 100 gives [live 30][live 20][hole 50]. Releasing the first block gives
// [hole 30][live 20][hole 50], and releasing the second merges all three into [hole 100].

// ref is a segment's index. Segment 0 is a sentinel: always live, so that nothing merges with an edge.
type ref uint32

// A holeList names one of a space's size indexes. What front and back mean is up to the allocator, but freed memory always goes to
// the front. Addresses that are set aside for the growth of the live block below them have a front and a back of their own, which
// no search for a new block reads. inUse is no list: it marks a segment that is not a hole.
type holeList uint8

const (
	front holeList = iota
	back
	asideFront
	asideBack
	holeLists
	inUse = holeLists
)

type segment struct {
	addr        uintptr
	size        int
	prev, next  ref // neighbours by address; next also chains unused segments
	left, right ref // a hole's children in its bin; left also chains live segments in a bucket
	bin         uint16
	region      uint16 // the allocator's number for the region that it was cut from
	list        holeList
}

func (s *segment) end() uintptr { return s.addr + uintptr(s.size) }
func (s *segment) block() Block { return Block{Addr: s.addr, Size: s.size} }

// isRegion reports whether the segment has no neighbour, and so is a whole region.
func (s *segment) isRegion() bool { return s.prev == 0 && s.next == 0 }

// holds reports whether size bytes fit at the segment's first aligned address, and gives that address.
func (s *segment) holds(size, alignment int) (uintptr, bool) {
	pad := -s.addr & uintptr(alignment-1)
	return s.addr + pad, size <= s.size && pad <= uintptr(s.size-size)
}

type segmentTable = table[ref, segment]

type space struct {
	segments segmentTable
	unused   ref // the first of a chain of those that are not in use now
	holes    [holeLists]sizeIndex
	live     addressIndex
	tenants  []tenant // by number; see tenant.go
	// These find the free memory that queued work still uses, and are nil if there is none. See Avoid.
	unplaceable, unreturnable func(Block) Block
	scanned                   ref // the segment at which the next scan starts
}

func newSpace() *space {
	s := &space{live: newAddressIndex()}
	s.segments.at(s.segments.lengthen()).list = inUse
	return s
}

// create makes a segment between the neighbours prev and next. It is inUse until it is filed. The call may move segments, so
// a *segment from before it must not be used after it.
func (s *space) create(addr uintptr, size int, prev, next ref) ref {
	r := s.unused
	if r == 0 {
		r = s.segments.lengthen()
	}
	seg, below, above := s.segments.at(r), s.segments.at(prev), s.segments.at(next)
	s.unused = seg.next
	seg.addr, seg.size, seg.prev, seg.next, seg.list = addr, size, prev, next, inUse
	seg.region = max(below.region, above.region) // the sentinel's is 0
	below.next, above.prev = r, r
	return r
}

// destroy unlinks a segment that is in no index, and keeps its slot for create.
func (s *space) destroy(r ref) {
	seg := s.segments.at(r)
	s.segments.at(seg.prev).next, s.segments.at(seg.next).prev = seg.next, seg.prev
	seg.next, seg.list, s.unused = s.unused, inUse, r
}

func (s *space) file(r ref, on holeList) {
	seg := s.segments.at(r)
	seg.list = on
	s.holes[on].insert(&s.segments, r, seg)
}

func (s *space) unfile(r ref) {
	seg := s.segments.at(r)
	s.holes[seg.list].remove(&s.segments, r, seg)
}

// refile moves a hole to another list.
func (s *space) refile(r ref, on holeList) {
	s.unfile(r)
	s.file(r, on)
}

// move changes the range of a hole that is filed.
func (s *space) move(r ref, hole *segment, addr uintptr, size int) {
	index := &s.holes[hole.list]
	if index.moveIfAlone(hole, r, binOf(size)) {
		hole.addr, hole.size = addr, size
		return
	}
	index.remove(&s.segments, r, hole)
	hole.addr, hole.size = addr, size
	index.insert(&s.segments, r, hole)
}

func (s *space) addRegion(b Block, on holeList) ref {
	r := s.create(b.Addr, b.Size, 0, 0)
	s.file(r, on)
	return r
}

// drop forgets a hole, and gives its size. Its addresses go to a neighbour, or back to the layer below.
func (s *space) drop(r ref) (size int) {
	hole := s.segments.at(r)
	s.holes[hole.list].remove(&s.segments, r, hole)
	s.destroy(r)
	return hole.size
}

// smallest gives the smallest hole on a list with at least size bytes, the lowest among equals, or 0.
func (s *space) smallest(on holeList, size int) ref { return s.holes[on].ceiling(&s.segments, size, 0) }

// following gives the hole after r in the order of smallest, or 0.
func (s *space) following(r ref) ref {
	seg := s.segments.at(r)
	return s.holes[seg.list].ceiling(&s.segments, seg.size, seg.addr+1)
}

func (s *space) largest(on holeList) ref { return s.holes[on].last(&s.segments) }

// alignedFit returns a hole that holds an aligned block, and the block's address, or 0 if there is no such hole.
//
// Whether a tight hole will do depends on its address: 100 bytes aligned to 64 fit a hole of 100 at address 128, but not one at 130.
// So it tests the smallest holes one by one, and once tries runs out it skips to a size that fits at any address, here 163.
func (s *space) alignedFit(on holeList, size, alignment, tries int) (ref, uintptr) {
	r := s.smallest(on, size)
	if alignment == 1 && s.unplaceable == nil {
		return r, s.segments.at(r).addr
	}
	for ; r != 0; tries-- {
		if addr, ok := s.firstSite(r, size, alignment); ok {
			return r, addr
		}
		if padded := size + alignment - 1; tries == 0 && padded > s.segments.at(r).size {
			r = s.smallest(on, padded)
		} else if tries == -manyAvoided && s.unplaceable != nil && s.largest(on) != r {
			r = s.largest(on)
		} else {
			r = s.following(r)
		}
	}
	return 0, 0
}

// firstSite gives the lowest address in a hole at which a block may lie.
func (s *space) firstSite(hole ref, size, alignment int) (uintptr, bool) {
	if s.unplaceable == nil {
		return s.segments.at(hole).holds(size, alignment)
	}
	for rest := *s.segments.at(hole); ; {
		addr, ok := rest.holds(size, alignment)
		if !ok {
			return 0, false
		}
		avoided := s.unplaceable(Block{Addr: addr, Size: size})
		if avoided.Size == 0 {
			return addr, true
		}
		rest.addr, rest.size = avoided.end(), int(rest.end()-avoided.end())
	}
}

func (s *space) mayPlace(b Block) bool  { return s.unplaceable == nil || s.unplaceable(b).Size == 0 }
func (s *space) mayReturn(b Block) bool { return s.unreturnable == nil || s.unreturnable(b).Size == 0 }

// Values for alignedFit's tries. Every hole is tried only where the alternative is to refuse.
const (
	fewTries  = 8
	everyHole = -1
	// If queued work makes this many further holes unusable, alignedFit skips to the largest hole.
	manyAvoided = 1024
)

// carve makes [addr, addr+size) of a hole live. What is left on either side stays on the hole's list.
func (s *space) carve(r ref, addr uintptr, size int) Block {
	if hole := s.segments.at(r); addr == hole.addr && size < hole.size { // the usual case: the hole stays, and shrinks
		s.move(r, hole, addr+uintptr(size), hole.size-size)
		s.live.insert(&s.segments, s.create(addr, size, hole.prev, r))
		return Block{Addr: addr, Size: size}
	}
	s.unfile(r)
	hole := *s.segments.at(r)
	if addr > hole.addr {
		s.file(s.create(hole.addr, int(addr-hole.addr), hole.prev, r), hole.list)
	}
	if end := addr + uintptr(size); end < hole.end() {
		s.file(s.create(end, int(hole.end()-end), r, hole.next), hole.list)
	}
	seg := s.segments.at(r)
	seg.addr, seg.size, seg.list = addr, size, inUse
	s.live.insert(&s.segments, r)
	return Block{Addr: addr, Size: size}
}

// release turns a live block into a hole on the front list, merged with its free neighbours, and returns that hole. If b is not
// live it returns 0, with the error that Allocator.Free gives. In a zero allocator, s is nil.
func (s *space) release(b Block) (ref, error) {
	if s == nil {
		return 0, errUnmade
	}
	r := s.live.remove(&s.segments, b)
	if r == 0 {
		return 0, refuseBlock(b)
	}
	seg := s.segments.at(r)
	hole, above := seg.next, s.segments.at(seg.next)
	if above.list == front && s.segments.at(seg.prev).list > back { // the usual case: only the hole above grows
		s.move(hole, above, b.Addr, b.Size+above.size)
		s.destroy(r)
		return hole, nil
	}
	s.merge(r)
	s.file(r, front)
	return r, nil
}

// merge joins a segment that has just stopped being live with its free neighbours. The caller files the result.
func (s *space) merge(r ref) {
	seg := s.segments.at(r)
	if below := s.segments.at(seg.prev); below.list <= back {
		seg.addr = below.addr
		s.absorb(seg, seg.prev)
	}
	for s.segments.at(seg.next).list != inUse { // twice at most: addresses set aside for the block, then a hole
		s.absorb(seg, seg.next)
	}
}

func (s *space) absorb(into *segment, neighbour ref) {
	into.size += s.drop(neighbour)
}

// findLive gives the segment of a block that is to get a new size.
func (s *space) findLive(b Block, size int) (ref, error) {
	if size <= 0 || b == (Block{}) {
		return 0, fmt.Errorf("%w: a block of %d bytes cannot be resized to %d", ErrInvalid, b.Size, size)
	}
	r := s.live.find(&s.segments, b)
	if r == 0 {
		return 0, refuseBlock(b)
	}
	return r, nil
}

// shrink cuts a live segment down to size, and returns the hole that got the rest: the hole above it, or a new one. That hole goes to
// a front list, because it now has freed memory.
func (s *space) shrink(r ref, size int) (hole ref) {
	seg := s.segments.at(r)
	addr, tail, hole, on := seg.addr+uintptr(size), seg.size-size, seg.next, front
	seg.size = size
	if above := s.segments.at(hole); above.list == inUse {
		hole = s.create(addr, tail, r, hole)
	} else {
		s.unfile(hole)
		above.addr, above.size, on = addr, above.size+tail, above.list.front()
	}
	s.file(hole, on)
	return hole
}

// front and back return the front and the back list of the pair that l belongs to: the ordinary pair, or the set-aside one.
func (l holeList) front() holeList { return l &^ back }
func (l holeList) back() holeList  { return l | back }

func (l holeList) isAside() bool { return l.front() == asideFront }

// hasAside reports whether addresses are set aside above a live segment.
func (s *space) hasAside(r ref) bool { return s.segments.at(s.segments.at(r).next).list.isAside() }

// holeAbove gives the hole into which a live segment could grow by more bytes.
func (s *space) holeAbove(r ref, more int) (ref, error) {
	hole := s.segments.at(r).next
	if above := s.segments.at(hole); above.list == inUse || above.size < more {
		return 0, errNoAddressesAbove
	}
	if !s.mayPlace(Block{Addr: s.segments.at(hole).addr, Size: more}) {
		return 0, noRoom{more, "and work still uses the addresses above the block"}
	}
	return hole, nil
}

// extend gives a segment the first more bytes of the hole above it. A set-aside hole stays even when it becomes empty, because it
// marks the block as growable.
func (s *space) extend(r ref, more int) {
	hole := s.segments.at(r).next
	if above := s.segments.at(hole); above.size > more || above.list.isAside() {
		s.move(hole, above, above.addr+uintptr(more), above.size-more)
	} else {
		s.drop(hole)
	}
	s.segments.at(r).size += more
}

// scan visits the holes among the next few thousand segments, and reports whether it reached the last segment. The bound keeps an
// actor's turn short. After an error, the next scan starts with the hole that failed.
func (s *space) scan(visit func(hole ref) error) (done bool, err error) {
	const mostAtOnce = 4096
	for range mostAtOnce {
		if s.scanned == s.segments.length {
			s.scanned = 0
			return true, nil
		}
		if s.segments.at(s.scanned).list != inUse {
			if err := visit(s.scanned); err != nil {
				return false, err
			}
		}
		s.scanned++
	}
	return false, nil
}
