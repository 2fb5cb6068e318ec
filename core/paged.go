package core

import (
	"errors"
	"fmt"
	"iter"
	"math/bits"
)

// Pager puts memory behind reserved addresses. Blocks are whole pages, and each call does all its work or none.
type Pager interface {
	// Commit backs pages of which none is backed. It gives ErrOutOfMemory when the device is full.
	Commit(Block) error
	// Decommit gives back the memory behind pages that are all backed, whichever calls committed them.
	Decommit(Block) error
}

// Paged is an Allocator that does best fit in one large range of addresses, and commits pages as blocks need them.
//
// A page is used (it holds a live byte), cached (committed, but not used) or bare. Cached pages stay until the limit is
// reached or Flush is called. So a hole costs addresses but no memory, and a steady state calls no Pager.
type Paged struct {
	pager     Pager
	space     *space
	base      uintptr
	pageBits  uint
	limit     int // in pages; used <= committed.count <= limit
	used      int
	committed pageSet
}

const (
	cachedHoles = front // may have cached pages
	bareHoles   = back  // have none
)

// NewPaged manages the reserved addresses of region, which stay the caller's to release, and keeps at most limit
// bytes committed. A region several times the limit leaves room for holes. It gives ErrInvalid unless pageSize is a
// power of two, the region is whole pages, and the limit is at least one page.
func NewPaged(pager Pager, region Block, pageSize int, limit int64) (*Paged, error) {
	if checkAlignment(pageSize) != nil {
		return nil, fmt.Errorf("%w: page size %d is not a power of two", ErrInvalid, pageSize)
	}
	if region.Size <= 0 || region.end() < region.Addr || (region.Addr|region.end())%uintptr(pageSize) != 0 {
		return nil, fmt.Errorf("%w: %d bytes at %#x are not whole pages of %d", ErrInvalid, region.Size, region.Addr, pageSize)
	}
	if limit < int64(pageSize) {
		return nil, fmt.Errorf("%w: limit %d is less than one page of %d", ErrInvalid, limit, pageSize)
	}
	a := &Paged{
		pager:    pager,
		space:    newSpace(),
		base:     region.Addr,
		pageBits: uint(bits.TrailingZeros(uint(pageSize))),
		limit:    int(min(limit, int64(region.Size)) / int64(pageSize)),
	}
	a.space.addRegion(region, bareHoles)
	return a, nil
}

// Alloc implements Allocator. Cached pages never cause ErrOutOfMemory. A size above the limit is ErrTooLarge.
func (a *Paged) Alloc(size int) (Block, error) { return a.AllocAligned(size, 1) }

// AllocAligned is Alloc at a multiple of alignment, which must be a power of two. The padding stays free for others.
func (a *Paged) AllocAligned(size, alignment int) (Block, error) {
	if alignment&(alignment-1) != 0 || alignment < 1 {
		return Block{}, checkAlignment(alignment)
	}
	if size <= 0 {
		return Block{}, refuseSize(size)
	}
	if size > a.limit<<a.pageBits {
		return Block{}, fmt.Errorf("%w: %d bytes asked, and the limit is %d", ErrTooLarge, size, a.limit<<a.pageBits)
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

// provide finds a site that the limit allows, and commits its pages.
func (a *Paged) provide(at site, size, alignment int) (site, error) {
	if a.worthASearch(at) {
		if at = a.cheapestFit(at, size, alignment); at.hole == 0 {
			return at, noRoom{size, "and live blocks leave too few pages under the limit"}
		}
	}
	pages := a.touched(at.addr, size)
	if err := a.evict(a.committed.count+at.fresh-a.limit, pages); err != nil {
		return at, err
	}
	err := a.commit(at.hole, pages)
	if errors.Is(err, ErrOutOfMemory) && a.committed.count > a.used {
		// Someone else has filled the device, and our cache may be the room that is missing.
		if err = a.Flush(); err == nil {
			err = a.commit(at.hole, pages)
		}
	}
	return at, err
}

// commit backs the bare pages among those given, all or none.
func (a *Paged) commit(hole ref, pages span) error {
	a.refile(hole, cachedHoles) // a roll-back that fails leaves cached pages
	var few [4]span
	done := few[:0]
	for run := a.committed.firstRun(pages, false); run.len() > 0; run = a.committed.firstRun(span{run.hi, pages.hi}, false) {
		if err := a.pager.Commit(a.block(run)); err != nil {
			for _, run := range done {
				err = errors.Join(err, a.decommit(run))
			}
			return err
		}
		a.committed.add(run)
		done = append(done, run)
	}
	return nil
}

func (a *Paged) decommit(run span) error {
	if err := a.pager.Decommit(a.block(run)); err != nil {
		return err
	}
	a.committed.remove(run)
	return nil
}

// Free implements Allocator. The block's pages stay cached.
func (a *Paged) Free(b Block) error {
	hole := a.space.releaseOn(b, cachedHoles)
	if hole == 0 {
		return refuseBlock(b)
	}
	a.used -= a.alone(hole, a.touched(b.Addr, b.Size))
	return nil
}

// Flush implements Allocator. It gives back every page that holds no live byte.
func (a *Paged) Flush() error { return a.evict(a.committed.count-a.used, span{}) }

// SetLimit changes the limit, and gives back the cached pages above it. A limit below InUse is ErrOutOfMemory, and one below
// a page ErrInvalid. After an error the old limit stands.
func (a *Paged) SetLimit(limit int64) error {
	pages := int(limit >> a.pageBits)
	switch {
	case pages < 1:
		return fmt.Errorf("%w: limit %d is less than one page of %d", ErrInvalid, limit, 1<<a.pageBits)
	case pages < a.used:
		return fmt.Errorf("%w: limit %d is less than the %d in use", ErrOutOfMemory, limit, a.InUse())
	}
	if err := a.evict(a.committed.count-pages, span{}); err != nil {
		return err
	}
	a.limit = pages
	return nil
}

// InUse gives the bytes of the pages that hold a live byte.
func (a *Paged) InUse() int64 { return int64(a.used) << a.pageBits }

// Committed yields the runs of committed pages, lowest first. The allocator must not be used meanwhile.
func (a *Paged) Committed() iter.Seq[Block] {
	return func(yield func(Block) bool) {
		end := len(a.committed.words) * 64
		run := a.committed.firstRun(span{0, end}, true)
		for run.len() > 0 && yield(a.block(run)) {
			run = a.committed.firstRun(span{run.hi, end}, true)
		}
	}
}

func (a *Paged) pageOf(addr uintptr) int { return int((addr - a.base) >> (a.pageBits % 64)) }

func (a *Paged) block(pages span) Block {
	return Block{Addr: a.base + uintptr(pages.lo)<<a.pageBits, Size: pages.len() << a.pageBits}
}

// touched gives the pages that hold a byte of a block.
func (a *Paged) touched(addr uintptr, size int) span {
	return span{a.pageOf(addr), a.pageOf(addr+uintptr(size-1)) + 1}
}

// within gives the pages that lie wholly in a hole: the ones that are not used.
func (a *Paged) within(hole ref) span {
	seg := &a.space.segments[hole]
	return span{a.pageOf(seg.addr + 1<<(a.pageBits%64) - 1), a.pageOf(seg.end())}
}

// alone counts the pages that a block in a hole shares with no other.
func (a *Paged) alone(hole ref, pages span) int {
	idle := a.within(hole)
	return span{max(idle.lo, pages.lo), min(idle.hi, pages.hi)}.len()
}
