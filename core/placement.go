package core

import "cmp"

// This file is Paged's policy: where a block goes, and which cached pages are given back.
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
	at := site{hole: hole, addr: addr, claimed: a.alone(hole, addr, size)}
	if in := a.regionOf(hole); at.claimed > 0 && a.pageOf(in, addr+uintptr(size-1)) >= in.committed.solid {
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
		if bare != 0 && (hole == 0 || a.space.segments[bare].size < a.space.segments[hole].size) {
			return bare, bareAddr
		}
	}
	return hole, addr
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
			seg := &a.space.segments[hole]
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
	seg, in := &a.space.segments[hole], a.regionOf(hole)
	inside := a.touched(hole, low, int(seg.end()-low))
	first := in.committed.first(span{inside.lo + 1, inside.hi}, true) // the page before may be a neighbour's
	addr := min(a.block(in, span{first, first}).Addr, seg.end()-uintptr(size))
	return max(addr&^uintptr(alignment-1), low)
}

// evict gives back count cached pages, or as many as it may. It spares the pages keep of the hole keepIn, which the caller is about
// to use, and moves pages there if it can. It starts at the top of the largest hole, because best fit would use those pages last.
//
// A hole that has been emptied moves to a back list, so the loop reaches the next one. A hole that had to keep some cached pages
// moves there too, and returns to the front at the end.
func (a *Paged) evict(count int, keepIn ref, keep span) error {
	var stillCached []ref
	defer func() {
		for _, hole := range stillCached {
			a.space.refile(hole, a.space.segments[hole].list.front())
		}
	}()
	to := target{pages: keep}
	if keepIn != 0 && a.mover != nil {
		to.in = a.regionOf(keepIn)
	}
	for count > 0 {
		hole := cmp.Or(a.space.largest(cachedHoles), a.space.largest(asideFront))
		if hole == 0 {
			return nil
		}
		in, idle := a.regionOf(hole), a.within(hole)
		parts := [2]span{idle}
		if hole == keepIn {
			parts = [2]span{{max(idle.lo, keep.hi), idle.hi}, {idle.lo, min(idle.hi, keep.lo)}}
		}
		for _, part := range parts {
			evicted, err := a.evictFrom(in, part, count, &to)
			if err != nil {
				return err
			}
			count -= evicted
		}
		if count > 0 {
			a.space.refile(hole, a.space.segments[hole].list.back())
			if hole == keepIn || in.committed.first(idle, true) < idle.hi {
				stillCached = append(stillCached, hole)
			}
		}
	}
	return nil
}

// evictFrom gives back at most count of the cached pages in a part of a hole, highest first.
func (a *Paged) evictFrom(in *region, part span, count int, to *target) (evicted int, _ error) {
	for evicted < count {
		run := in.committed.lastRun(part, min(count-evicted, mostPagesAtOnce))
		if run.len() == 0 {
			break
		}
		part.hi = run.lo
		for rest := run; rest.len() > 0; {
			run, rest.lo = a.returnable(in, rest)
			if run.len() == 0 {
				continue
			}
			if err := a.moveOrDecommit(in, run, to); err != nil {
				return evicted, err
			}
			evicted += run.len()
		}
	}
	return evicted, nil
}

// A target is pages that are about to be committed, as far as they are bare. Its region is nil if nothing can be moved there.
type target struct {
	in    *region
	pages span
}

func (a *Paged) moveOrDecommit(in *region, run span, to *target) error {
	for to.in != nil && run.len() > 0 {
		bare := to.in.committed.firstRun(to.pages, false)
		if bare.len() == 0 {
			break
		}
		count := min(bare.len(), run.len())
		from, bare := span{run.lo, run.lo + count}, span{bare.lo, bare.lo + count}
		moved, err := a.mover.Move(a.block(to.in, bare).Addr, a.block(in, from))
		if err != nil {
			return err
		}
		in.committed.remove(from)
		if moved {
			to.in.committed.add(bare)
		} else {
			a.committed -= count
		}
		run.lo, to.pages.lo = from.hi, bare.hi
	}
	if run.len() == 0 {
		return nil
	}
	return a.decommit(in, run)
}
