package core

import "cmp"

// This file is Paged's choice of the cached pages that go back, or that move to where they are needed.

// evict gives back count cached pages, or as many as it may. It spares the pages keep of the hole keepIn, which the caller is about
// to use, and moves pages there if it can. It starts at the top of the largest hole, because best fit would use those pages last.
//
// A hole that has been emptied moves to a back list, so the loop reaches the next one. A hole that had to keep some cached pages
// moves there too, and returns to the front at the end.
func (a *Paged) evict(count int, keepIn ref, keep span) error {
	var stillCached []ref
	defer func() {
		for _, hole := range stillCached {
			a.space.refile(hole, a.space.segments.at(hole).list.front())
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
		if keepIn == 0 { // a request does not wait for that
			a.mendIfBare(hole)
		}
		if count > 0 {
			a.space.refile(hole, a.space.segments.at(hole).list.back())
			if hole == keepIn || in.committed.first(idle, true) < idle.hi {
				stillCached = append(stillCached, hole)
			}
		}
	}
	return nil
}

func (a *Paged) mendIfBare(hole ref) {
	if in, idle := a.regionOf(hole), a.within(hole); a.mover != nil && in.committed.first(idle, true) == idle.hi && idle.len() > 0 {
		a.mover.Mend(a.block(in, idle))
	}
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

// Trim gives back the cached pages that choose picks. choose gets a run of cached pages, and returns the first whole pages of that
// run to give back, or the zero Block for none. One call looks at a few thousand segments, starting where the last call stopped, and
// reports whether it reached the end.
func (a *pagedControls) Trim(choose func(cached Block) Block) (done bool, err error) {
	return a.space.scan(func(hole ref) error {
		if on := a.space.segments.at(hole).list; on != on.front() {
			return nil
		}
		in, left, before := a.regionOf(hole), a.within(hole), a.committed
		for run := in.committed.firstRun(left, true); run.len() > 0; run = in.committed.firstRun(left, true) {
			run.hi = min(run.hi, run.lo+mostPagesAtOnce)
			run, left.lo = a.returnable(in, run)
			if run.len() == 0 {
				continue
			}
			if chosen := choose(a.block(in, run)); chosen.Size > 0 {
				run = span{max(run.lo, a.pageOf(in, chosen.Addr)), min(run.hi, a.pageOf(in, chosen.end()))}
				if err := a.decommit(in, run); err != nil {
					return err
				}
				left.lo = run.hi
			}
		}
		if a.committed < before {
			a.mendIfBare(hole)
		}
		return nil
	})
}

// returnable splits a run at the first pages that queued work still uses. It returns the pages before those, which may be given back
// and may be none, and the page after them, where the caller goes on.
func (a *Paged) returnable(in *region, run span) (first span, next int) {
	if a.space.unreturnable != nil {
		if avoided := a.space.unreturnable(a.block(in, run)); avoided.Size > 0 {
			return span{run.lo, a.pageOf(in, avoided.Addr)}, a.pageOf(in, avoided.end()-1) + 1
		}
	}
	return run, run.hi
}
