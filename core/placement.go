package core

// This file is Paged's choice of where a block goes.
//
// The problem: the tightest hole may have no committed pages. At the limit, each page that is committed for it means another to
// decommit, and both are slow calls to the system or the driver.
//
// The rule: take the best fit, unless the limit refuses it or it would move many pages. Only then compare some other sites, and
// take the one with the fewest pages to commit.
//
// For example, at the limit a block of 20 pages has as its best fit a bare hole of 20. A hole of 30 has cached pages throughout.
// The best fit would commit 20 pages and decommit 20, so the block goes into the larger hole, with no call at all.

// A site is a place for a block, and what it would cost. Its hole is 0 if there is none.
type site struct {
	hole    ref
	addr    uintptr
	claimed int // pages that would become used
	fresh   int // pages that would have to be committed
}

const (
	// At the limit, a best fit that needs manyFreshPages is compared with holesCompared holes of each list. A block that needs
	// fewer pages stays with the best fit, which packs tighter.
	manyFreshPages, holesCompared = 16, 8
	// Before a refusal, this many holes are searched. A site that shares a page with a live neighbour needs one page less, and
	// may just fit under the limit.
	holesSearched = 256
	// A block in the middle of a hole shares no page with a neighbour. Up to this size of a page, that wastes too little to matter.
	smallPage = 16 << 10
)

func (a *Paged) siteAt(hole ref, addr uintptr, size int) site {
	seg := a.space.segments.at(hole)
	at := site{hole: hole, addr: addr, claimed: a.alone(seg, addr, size)}
	if in := &a.regions[seg.region]; at.claimed > 0 && a.pageOf(in, addr+uintptr(size-1)) >= in.committed.solid {
		at.fresh = in.committed.missing(a.touched(hole, addr, size))
	}
	return at
}

// bestFit gives the low end of the smallest hole that holds the block.
func (a *Paged) bestFit(size, alignment int) site {
	hole, addr := a.bestHole(size, alignment)
	if hole == 0 {
		return site{}
	}
	return a.siteAt(hole, addr, size)
}

func (a *Paged) bestHole(size, alignment int) (ref, uintptr) {
	hole, addr := a.space.alignedFit(cachedHoles, size, alignment, fewTries)
	if a.space.holes[bareHoles].count > 0 {
		bare, bareAddr := a.space.alignedFit(bareHoles, size, alignment, fewTries)
		if bare != 0 && (hole == 0 || a.space.segments.at(bare).size < a.space.segments.at(hole).size) {
			return bare, bareAddr
		}
	}
	return hole, addr
}

// anyHole is bestHole that asks for more addresses if no hole will do. It gives 0 if there are none.
func (a *Paged) anyHole(size, alignment int) (hole ref, addr uintptr, err error) {
	if hole, addr = a.bestHole(size, alignment); hole != 0 {
		return hole, addr, nil
	}
	if err := a.moreAddresses(size, alignment); err != nil {
		return 0, 0, err
	}
	hole, addr = a.bestHole(size, alignment)
	return hole, addr, nil
}

func (a *Paged) worthASearch(best site) bool {
	return best.hole == 0 || a.used+best.claimed > a.room ||
		a.committed+best.fresh > a.keep && best.fresh >= manyFreshPages
}

// cheapestFit gives a site under the limit that needs few fresh pages, starting from the best fit.
func (a *Paged) cheapestFit(best site, size, alignment int) site {
	spare := a.room - a.used
	// A block shares at most its first and its last page.
	if (size-1)>>a.pageBits-1 > spare {
		return site{}
	}
	if best.claimed > spare {
		best = site{}
	}
	consider := func(hole ref, addr uintptr) {
		if at := a.siteAt(hole, addr, size); at.claimed <= spare && (best.hole == 0 || at.fresh < best.fresh) &&
			a.space.mayPlace(Block{Addr: addr, Size: size}) {
			best = at
		}
	}
	for on := range bareHoles + 1 {
		hole := a.space.smallest(on, size)
		for tried := 0; hole != 0 && (tried < holesCompared || best.hole == 0 && tried < holesSearched); tried++ {
			seg := a.space.segments.at(hole)
			if low, ok := a.space.firstSite(hole, size, alignment); ok {
				consider(hole, low)
				if on == cachedHoles && best.fresh >= manyFreshPages && 1<<a.pageBits <= smallPage {
					consider(hole, a.onCachedPages(hole, low, size, alignment))
				}
				// The last hole is filled from below only, which keeps the committed pages together at the start of the region.
				if seg.next != 0 {
					consider(hole, (seg.end()-uintptr(size))&^uintptr(alignment-1))
				}
			}
			hole = a.space.following(hole)
		}
	}
	return best
}

// onCachedPages gives the site in a hole that begins with its first cached page, or as near below that as the block allows.
func (a *Paged) onCachedPages(hole ref, low uintptr, size, alignment int) uintptr {
	seg, in := a.space.segments.at(hole), a.regionOf(hole)
	inside := a.touched(hole, low, int(seg.end()-low))
	first := in.committed.first(span{inside.lo + 1, inside.hi}, true) // the page before may be a neighbour's
	addr := min(a.block(in, span{first, first}).Addr, seg.end()-uintptr(size))
	return max(addr&^uintptr(alignment-1), low)
}
