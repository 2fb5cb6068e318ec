package admission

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

// MayNest reports whether a share or claim may be opened in b.
func (b *Budget) MayNest() bool { return !b.IsClaim() && b.depth < MostDepth }

// MinRequest gives the request that a share's Min stands for. It must be allowed before OpenShare.
func (q *Queue) MinRequest(parent *Budget, least int64) Request {
	return Request{Budget: parent, Size: least, Extent: q.whole(least), Worst: q.whole(least), Apart: true, Try: true}
}

// SqueezedBy gives a claim that has begun, and that could no longer finish if a share with some Min were opened in parent; or nil.
func (q *Queue) SqueezedBy(parent *Budget, least int64) *Budget {
	if least == 0 || q.begunClaims.Len() == 0 {
		return nil
	}
	parent.addSetAside(q.minOf(least))
	defer parent.addSetAside(Amount{}.minus(q.minOf(least)))
	leavesAll := true
	for b := parent; b != nil; b = b.parent {
		leavesAll = leavesAll && q.largestBegun <= b.limit.minus(b.interior.setAside).smaller()
	}
	if leavesAll {
		return nil
	}
	for claim := range q.begunClaims.All() {
		if claim.limit.Bytes > claim.parent.Ceiling() || claim.Needs() > claim.FootprintCeiling() {
			return claim
		}
	}
	return nil
}

func (q *Queue) minOf(least int64) Amount { return Amount{least, q.whole(least)} }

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

// OpenShare makes b a share of parent.
func (q *Queue) OpenShare(b, parent *Budget, least, limit int64) {
	b.interior = new(interior)
	b.pressure = &b.interior.pressure
	q.open(b, parent, limit)
	q.setMin(b, least)
}

func (q *Queue) open(b, parent *Budget, limit int64) {
	b.parent, b.depth = parent, parent.depth+1
	b.given, b.limit = limit, q.limitOf(b, limit)
	parent.interior.inner.Join(&b.inParent, b)
}

// addSetAside changes what is set aside in b, and with that in the shares around it whose own Min does not cover it.
func (b *Budget) addSetAside(change Amount) {
	for ; b != nil; b = b.parent {
		before := b.guarantee()
		b.interior.setAside = b.interior.setAside.plus(change)
		change = b.guarantee().minus(before)
	}
}

func (q *Queue) setMin(b *Budget, least int64) {
	if least == b.min.Bytes {
		return
	}
	reserved, guarantee := b.reserved(), b.guarantee()
	b.min = q.minOf(least)
	b.parent.addSetAside(b.guarantee().minus(guarantee))
	q.markStale(b)
	q.touch(b)
	for ; b.parent != nil; b = b.parent {
		change, outer := b.reserved().minus(reserved), b.parent
		reserved = outer.reserved()
		outer.unusedMins = outer.unusedMins.plus(change)
		q.drains.forgetLasting(outer)
	}
}

// Close drops what is set aside for a share, or what a claim may yet need. Its waiters must not be served.
func (q *Queue) Close(b *Budget) {
	b.Phase = Closing
	if b.IsClaim() {
		if b.claim.begun.Leave(); q.begunClaims.Len() == 0 {
			q.largestBegun = 0
		}
		if b.claim.hasEntries {
			b.claim.hasEntries = false
			q.claimChanged(b)
		}
		q.markStale(b)
		q.touch(b)
	} else {
		q.setMin(b, 0)
	}
}

// Drop forgets a share or claim that is closed and empty.
func (q *Queue) Drop(b *Budget) {
	q.SetFootprint(b, 0, 0)
	b.inParent.Leave()
	if !b.IsClaim() {
		q.reorder(b.parent) // it has no waiter, so it leaves the tree
	}
	b.stale.Leave()
	b.parent.interior.bank.Set(&b.party, Amount{}, Amount{})
	b.setSureWaste(0)
	if b.pressure != nil {
		q.setRefused(b, Request{})
	}
	q.dropChore(b)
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

func oneIf(is bool) int {
	if is {
		return 1
	}
	return 0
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
