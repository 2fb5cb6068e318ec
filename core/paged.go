package core

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math"
	"math/bits"
)

// This file has Paged and its count of pages. placement.go chooses sites, eviction.go gives cached pages back, and resize.go
// changes a block's size.
//
// The problem: in a fixed range of memory, free bytes can be split into holes that are each too small, and a request fails with
// much of the budget unused.
//
// The rule: addresses are plentiful, and only committed pages count against the limit. A block goes wherever addresses are free.
// If its pages would exceed the limit, cached pages elsewhere are given back first. So used <= committed <= limit always holds.
//
// For example, with a limit of 4 pages, blocks A, B, C and D have one page each, and A and C are freed. Neither of their holes
// holds a block of 2 pages, so that block goes above D. The cached pages of A and C are moved there, or else are decommitted, and
// two new ones committed.

// Pager puts memory behind reserved addresses. Blocks are whole pages, and each call does all its work or none.
type Pager interface {
	// Commit backs pages of which none is backed. It gives ErrOutOfMemory when the device is full.
	Commit(Block) error
	// Decommit gives back the memory behind pages that are all backed, whichever calls committed them.
	Decommit(Block) error
}

// An addressSource is a Pager that has another region when no hole is large enough.
type addressSource interface {
	MoreAddresses(least int) (Block, error)
}

// A mover is a Pager that can put the memory of committed pages behind bare ones, which is far quicker than to give it back and take new.
type mover interface {
	// Move leaves from bare, unless it fails. It reports whether as many pages at to are now committed.
	Move(to uintptr, from Block) (moved bool, err error)
	// Mend is told of a hole that has just lost its last page, so that it can undo what moves have done to its mappings there.
	Mend(bare Block)
}

// Paged is an Allocator that does best fit in large ranges of addresses, and commits pages as blocks need them.
//
// A page is used (it holds a live byte), cached (committed, but not used) or bare. Cached pages stay until the limit is
// reached or Flush is called. So a hole costs addresses but no memory, and a steady state calls no Pager.
type Paged struct {
	pager      Pager
	mover      mover // the same, or nil
	space      *space
	regions    []region
	pageBits   uint
	limit      int // in pages; used <= committed <= limit
	room, keep int // in pages; see Narrow
	used       int
	committed  int
}

// A region is one range of addresses. Its pages are numbered from its base.
type region struct {
	base      uintptr
	committed pageSet
}

const (
	cachedHoles = front // holes that may have cached pages
	bareHoles   = back  // holes that have no cached page

	// One Decommit covers at most this many pages, so that a Pager can end a long eviction by failing the next call.
	mostPagesAtOnce = 8192
)

// NewPaged manages the reserved addresses of region, which stay the caller's to release, and keeps at most limit
// bytes committed. A region several times the limit leaves room for holes. It gives ErrInvalid unless pageSize is a
// power of two, the region is whole pages, and the limit is at least one page.
func NewPaged(pager Pager, region Block, pageSize int, limit int64) (*Paged, error) {
	if !isPowerOfTwo(pageSize) {
		return nil, fmt.Errorf("%w: page size %d is not a power of two", ErrInvalid, pageSize)
	}
	if limit < int64(pageSize) {
		return nil, fmt.Errorf("%w: limit %d is less than one page of %d", ErrInvalid, limit, pageSize)
	}
	if _, grows := pager.(addressSource); !grows {
		limit = min(limit, int64(region.Size))
	}
	a := &Paged{pager: pager, space: newSpace(), pageBits: uint(bits.TrailingZeros(uint(pageSize))), limit: int(limit / int64(pageSize))}
	a.room, a.keep = a.limit, a.limit
	a.mover, _ = pager.(mover)
	if err := a.addRegion(region); err != nil {
		return nil, err
	}
	handOver(pager, a.controls())
	return a, nil
}

func (a *Paged) addRegion(b Block) error {
	if b.Size <= 0 || b.end() < b.Addr || (b.Addr|b.end())%uintptr(a.pageSize()) != 0 {
		return fmt.Errorf("%w: %d bytes at %#x are not whole pages of %d", ErrInvalid, b.Size, b.Addr, a.pageSize())
	}
	hole := a.space.addRegion(b, bareHoles)
	a.space.segments.at(hole).region = uint16(len(a.regions))
	a.regions = append(a.regions, region{base: b.Addr})
	return nil
}

// moreAddresses adds a region that holds an aligned block, if the pager has one.
func (a *Paged) moreAddresses(size, alignment int) error {
	source, grows := a.pager.(addressSource)
	if !grows || len(a.regions) > math.MaxUint16 {
		return nil
	}
	more, err := source.MoreAddresses(size + alignment - 1)
	if err != nil {
		return err
	}
	return a.addRegion(more)
}

// Alloc implements Allocator. Cached pages never cause ErrOutOfMemory. A size above the limit is ErrTooLarge.
func (a *Paged) Alloc(size int) (Block, error) { return a.AllocAligned(size, 1) }

// AllocAligned is Alloc at a multiple of alignment, which must be a power of two. The padding stays free for others.
func (a *Paged) AllocAligned(size, alignment int) (Block, error) {
	if !a.isPossible(size, alignment) {
		return Block{}, a.refuse(size, alignment)
	}
	at := a.bestFit(size, alignment)
	if at.hole == 0 || at.fresh > 0 {
		var err error
		if at, err = a.provide(at, size, alignment); err != nil {
			return Block{}, err
		}
	}
	a.used += at.claimed
	return a.space.carve(at.hole, at.addr, size), nil
}

// isPossible is false for a request that is bad, empty or too large.
func (a *Paged) isPossible(size, alignment int) bool {
	return isPowerOfTwo(alignment) && size > 0 && size <= a.limit<<a.pageBits
}

// refuse answers a request that is not possible.
func (a *Paged) refuse(size, alignment int) error {
	if a.space == nil { // a zero Paged has a limit of 0, so all its requests come here
		return errUnmade
	}
	if err := checkAlignment(alignment); err != nil || size <= 0 {
		return cmp.Or(err, refuseSize(size))
	}
	return fmt.Errorf("%w: %d bytes asked, and the limit is %d", ErrTooLarge, size, a.limit<<a.pageBits)
}

// provide is the slow path of AllocAligned, for when the best fit, at, is missing or has bare pages. It finds a site that the limit
// allows, and commits that site's pages.
func (a *Paged) provide(at site, size, alignment int) (site, error) {
	if at.hole == 0 && (size-1)>>a.pageBits < a.room-a.used { // there are pages, so addresses are what is missing
		if err := a.moreAddresses(size, alignment); err != nil {
			return at, err
		}
		at = a.bestFit(size, alignment)
	}
	if a.worthASearch(at) {
		at = a.cheapestFit(at, size, alignment)
	}
	return at, a.back(at, size)
}

// use commits the pages of a site, and counts them as used.
func (a *Paged) use(at site, size int) error {
	if at.fresh > 0 {
		if err := a.back(at, size); err != nil {
			return err
		}
	}
	a.used += at.claimed
	return nil
}

// back commits the pages of a site, and first evicts as many cached pages as the limit requires.
func (a *Paged) back(at site, size int) error {
	if at.hole == 0 || a.used+at.claimed > a.room {
		return noRoom{size, "and live blocks leave too few pages under the limit"}
	}
	pages := a.touched(at.hole, at.addr, size)
	a.space.refile(at.hole, a.space.segments.at(at.hole).list.front()) // it may get pages, and then keep them after a failure
	if err := a.evict(a.committed+at.fresh-max(a.keep, a.used+at.claimed), at.hole, pages); err != nil {
		return err
	}
	if a.committed+a.regionOf(at.hole).committed.missing(pages) > a.room {
		return noRoom{size, "and work still uses the pages that would have to move"}
	}
	err := a.commit(at.hole, pages)
	if errors.Is(err, ErrOutOfMemory) && a.committed > a.used {
		// Someone else has filled the device, and our cache may be the room that is missing.
		if err = a.Flush(); err == nil {
			err = a.commit(at.hole, pages)
		}
	}
	return err
}

// commit backs the bare pages among those given, all or none.
func (a *Paged) commit(hole ref, pages span) error {
	a.space.refile(hole, a.space.segments.at(hole).list.front()) // a roll-back that fails leaves cached pages
	in := a.regionOf(hole)
	var few [4]span
	done := few[:0]
	for run := in.committed.firstRun(pages, false); run.len() > 0; run = in.committed.firstRun(span{run.hi, pages.hi}, false) {
		if err := a.pager.Commit(a.block(in, run)); err != nil {
			for _, run := range done {
				err = errors.Join(err, a.decommit(in, run))
			}
			return err
		}
		in.committed.add(run)
		a.committed += run.len()
		done = append(done, run)
	}
	return nil
}

func (a *Paged) decommit(in *region, run span) error {
	if err := a.pager.Decommit(a.block(in, run)); err != nil {
		return err
	}
	in.committed.remove(run)
	a.committed -= run.len()
	return nil
}

// Free implements Allocator. The block's pages stay cached.
func (a *Paged) Free(b Block) error {
	hole, err := a.space.release(b)
	if hole == 0 {
		return err
	}
	a.used -= a.alone(a.space.segments.at(hole), b.Addr, b.Size)
	return nil
}

// Flush implements Allocator. It gives back every page that holds no live byte.
func (a *Paged) Flush() error { return a.evict(a.committed-a.used, 0, span{}) }

// Narrow sets two bounds under the limit, in bytes. From now on no request may take the used pages past room, and pages stay cached
// only while the committed ones are within keep. It gives back the cached pages beyond keep, but for those that queued work uses.
func (a *pagedControls) Narrow(room, keep int64) error {
	a.room = min(int(room>>a.pageBits), a.limit)
	a.keep = min(int(keep>>a.pageBits), a.room)
	return a.evict(a.committed-max(a.keep, a.used), 0, span{})
}

// InUse gives the bytes of the pages that hold a live byte.
func (a *pagedControls) InUse() int64 { return int64(a.used) << a.pageBits }

// Committed yields the runs of committed pages, lowest first in each region. The allocator must not be used meanwhile.
func (a *Paged) Committed() iter.Seq[Block] {
	return func(yield func(Block) bool) {
		for i := range a.regions {
			in := &a.regions[i]
			const end = math.MaxInt
			for run := in.committed.firstRun(span{0, end}, true); run.len() > 0; run = in.committed.firstRun(span{run.hi, end}, true) {
				if !yield(a.block(in, run)) {
					return
				}
			}
		}
	}
}

func (a *Paged) pageSize() int          { return 1 << (a.pageBits % 64) }
func (a *Paged) regionOf(r ref) *region { return &a.regions[a.space.segments.at(r).region] }

func (a *Paged) pageFloor(addr uintptr) uintptr { return addr &^ uintptr(a.pageSize()-1) }
func (a *Paged) wholePages(size int) int        { return (size + a.pageSize() - 1) & -a.pageSize() }

func (a *Paged) pageOf(in *region, addr uintptr) int {
	return int((addr - in.base) >> (a.pageBits % 64))
}

func (a *Paged) block(in *region, pages span) Block {
	return Block{Addr: in.base + uintptr(pages.lo)<<a.pageBits, Size: pages.len() << a.pageBits}
}

// touched gives the pages that hold a byte of a block in a hole.
func (a *Paged) touched(hole ref, addr uintptr, size int) span {
	in := a.regionOf(hole)
	return span{a.pageOf(in, addr), a.pageOf(in, addr+uintptr(size-1)) + 1}
}

// within gives the pages that lie wholly in a hole: the ones that are not used.
func (a *Paged) within(hole ref) span {
	seg := a.space.segments.at(hole)
	in := &a.regions[seg.region]
	return span{a.pageOf(in, seg.addr+uintptr(a.pageSize()-1)), a.pageOf(in, seg.end())}
}

// alone counts the pages of a block in a hole that hold no byte of another live block. Those pages become used when the block is
// allocated, and cached when it is freed. Every region starts on a page boundary, so the count can use plain addresses.
func (a *Paged) alone(hole *segment, addr uintptr, size int) int {
	bits, rest := a.pageBits%64, uintptr(a.pageSize()-1)
	first := max((hole.addr+rest)>>bits, addr>>bits)
	end := min(hole.end()>>bits, (addr+uintptr(size)+rest)>>bits)
	return max(int(end)-int(first), 0)
}
