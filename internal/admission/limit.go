package admission

// This file has the limit of a budget: what it leaves beside the Mins and the limits around it, and how it changes.

// A share may keep twice its Max, and this many pages or chunks. That bound acts as a second Max.
const spareGrains = 4

// Ceiling gives the most bytes that could ever be lent at once in b: what its limit and those around it leave beside the Min of
// other shares.
func (b *Budget) Ceiling() int64 { return min(b.given, b.member().ceiling().smaller()) }

// ceiling is Ceiling in both measures, for a share or the root.
func (b *Budget) ceiling() Amount {
	ceiling, aside := both(unbounded), b.interior.setAside
	for ; b.parent != nil; b = b.parent {
		ceiling = ceiling.atMost(b.limit.minus(aside))
		aside = aside.plus(b.parent.interior.setAside).minus(b.guarantee())
	}
	return ceiling.atMost(both(min(b.given, b.pressure.room.Ceiling)).minus(aside))
}

// FootprintCeiling gives the most footprint that b could ever have.
func (b *Budget) FootprintCeiling() int64 { return b.member().ceiling().Footprint }

// LeastLimit gives the lowest limit of a share or the root that leaves each Min, and room for size in inner.
func (b *Budget) LeastLimit(inner *Budget, size Amount) int64 {
	least := size.plus(inner.interior.setAside)
	for ; inner != b; inner = inner.parent {
		least = least.atLeast(inner.min).plus(inner.parent.interior.setAside).minus(inner.guarantee())
	}
	if b.parent == nil {
		return least.larger()
	}
	return max(least.Bytes, b.min.Bytes, (least.Footprint-(b.limit.Footprint-2*b.limit.Bytes))/2)
}

// limitOf gives a budget's limit in both measures.
func (q *Queue) limitOf(b *Budget, limit int64) Amount {
	switch {
	case b.parent == nil:
		return both(limit)
	case b.IsClaim():
		return Amount{limit, unbounded}
	}
	return Amount{limit, (2*min(limit, unbounded/4) + spareGrains*q.grain) / q.page * q.page}
}

// SetLimit changes a limit. A lower one must hold already; see Lower. A claim's may only be lowered.
func (q *Queue) SetLimit(b *Budget, limit int64) {
	b.given, b.limit = limit, q.limitOf(b, limit)
	if b.parent == nil {
		b.limit = b.limit.atMost(both(b.pressure.room.Limit))
	}
	if b.IsClaim() {
		b.claim.highest = b.footprint
		q.needChanged(b)
	} else {
		q.markStale(b)
		q.touch(b)
		q.retries.version++
	}
}

// Lower stops lending in b, so that what it holds can fall to a lower limit. Claims that hold memory go on, or they could
// never give it back. A negative target ends that.
func (q *Queue) Lower(b *Budget, target int64) {
	p := b.pressure
	q.exceptions += oneIf(target >= 0) - oneIf(p.lowering)
	p.lowering, p.target = target >= 0, target
	q.touch(b)
}

// Excess gives how much must come back in b before a limit holds, and its claims can finish under it. A claim that cannot finish
// by its forecast even now is asked only to fit by its bytes.
func (q *Queue) Excess(b *Budget, limit int64) int64 {
	required := q.required(b)
	if !required.fits(q.view().free(b)) {
		required.Footprint = min(required.Footprint, required.Bytes)
	}
	return b.taken().plus(required).minus(q.limitOf(b, limit)).larger()
}

// Planned gives b's Ceiling, less what would be above a limit around it that is being lowered.
func (b *Budget) Planned() int64 {
	ceiling := b.Ceiling()
	for outer := b; outer != nil; outer = outer.parent {
		if p := outer.pressure; p.lowering {
			ceiling = min(ceiling, ceiling-(outer.LeastLimit(b, both(ceiling))-p.target))
		}
	}
	return ceiling
}
