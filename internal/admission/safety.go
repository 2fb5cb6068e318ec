package admission

// Each share and the root has a bank, whose parties are its claims that hold memory. A share is one party in its parent's
// bank: it needs what all its claims need to finish, less its unused Min. That is exact without shares, and with them it can
// only make a request wait that might have gone.
//
// Banks are brought up to date only when asked, since a claim that can finish with what is free now need not ask.

func (q *Queue) markStale(b *Budget) {
	q.isolated = nil
	for ; b.parent != nil && b.stale.Line() == nil; b = b.parent {
		b.parent.interior.stale.Join(&b.stale, b)
	}
}

func (b *Budget) updateBank() {
	for inner := range b.interior.stale.All() {
		inner.stale.Leave()
		var need, held int64
		if !inner.IsClaim() {
			inner.updateBank()
			need = max(inner.interior.bank.Required(0)-inner.unusedMin(), 0)
			held = inner.footprint() - max(inner.taken()-inner.interior.bank.Held(), inner.min)
		} else if inner.used > 0 {
			need, held = inner.need(), inner.used
		}
		b.interior.bank.Set(&inner.party, need, held)
	}
}

// required gives what must stay free in b for its claims to finish.
func (v view) required(b *Budget) int64 {
	if b.claimed == 0 {
		return 0
	}
	if v.queue.root.interior.stale.Len() > 0 {
		v.queue.isolated = nil
		v.queue.root.updateBank()
	}
	return b.interior.bank.Required(v.marginAt(b))
}

// isolate takes a share, and those around it, out of their parents' banks until the next update.
func (q *Queue) isolate(share *Budget) {
	if q.isolated == share {
		return
	}
	q.root.updateBank()
	for b := share; b.parent != nil; b = b.parent {
		b.parent.interior.bank.Set(&b.party, 0, 0)
	}
	q.markStale(share)
	q.isolated = share
}

// A view is how the budgets are looked at for one question.
type view struct {
	queue  *Queue
	margin int64   // for page edges, and so at the root only
	top    *Budget // if set, those around it are ignored, and it has extra bytes more
	extra  int64
}

// view has the margin, and what the edges of pages take already. Waiting claims take all that the first to finish can spare, and
// the edges change with every block. So they count in steps of half the margin, or that claim would be stopped again and again.
func (q *Queue) view() view {
	edges := q.pageEdges()
	if step := q.margin / 2; edges >= step {
		return view{queue: q, margin: q.margin + edges - edges%max(step, 1)}
	}
	return view{queue: q, margin: q.margin}
}

func (q *Queue) pageEdges() int64 { return max(q.root.limit-q.root.used-q.retries.supply.Free, 0) }

func (v view) marginAt(b *Budget) int64 {
	if b.parent != nil {
		return 0
	}
	return v.margin
}

func (v view) isTop(b *Budget) bool { return b.parent == nil || b == v.top }

func (v view) free(b *Budget) int64 {
	if b == v.top {
		return b.limit - b.taken() + v.extra
	}
	return b.limit - b.taken()
}

// room gives what could be lent in b now. With margin, it is what a claim there can count on.
func (v view) room(b *Budget, margin int64) int64 {
	switch {
	case b.parent == nil:
		return max(v.free(b)-margin, 0)
	case b == v.top:
		return v.free(b)
	}
	return min(v.free(b), b.unusedMin()+v.room(b.parent, margin))
}

// unclaimed gives what could be lent in b for good, and still let every claim finish.
func (v view) unclaimed(b *Budget) int64 {
	required := v.required(b)
	own := max(v.free(b)-required, 0)
	if v.isTop(b) {
		return own
	}
	return min(own, max(b.unusedMin()-required, 0)+v.unclaimed(b.parent))
}

// eventually gives the room in b once all claims have finished that can while size more is lent there, and how many cannot.
func (v view) eventually(b *Budget, size int64) (room int64, others int) {
	room = v.free(b) - v.marginAt(b)
	if !v.isTop(b) {
		outer, outerOthers := v.eventually(b.parent, max(size-b.unusedMin(), 0))
		room, others = min(room, b.unusedMin()+max(outer, 0)), 2*outerOthers
	}
	returned, unfinished := b.interior.bank.Finishing(room - size)
	return room + returned, others + unfinished
}

// A demand is a request's size, and what its claim may need in all, with that size. The need is 0 if that is all of it.
type demand struct{ size, need int64 }

func demandOf(r Request) demand {
	if r.Budget.IsClaim() && r.Budget.need() > r.Size {
		return demand{r.Size, r.Budget.need()}
	}
	return demand{size: r.Size}
}

// isSafe reports whether a claim in b could still finish after a grant. Then so can all who could before, since it gives
// everything back. holds says whether it is in the bank itself.
func (v view) isSafe(b *Budget, d demand, holds bool) bool {
	if d.size > v.room(b, 0) {
		return false
	}
	if d.need <= v.room(b, v.margin) {
		return true
	}
	v.queue.isolate(b)
	room, others := v.eventually(b, d.size)
	if isLast := others == 0 || holds && others == 1; d.need <= room || !isLast {
		return d.need <= room
	}
	v.margin = 0 // the last claim to finish may use it
	room, _ = v.eventually(b, d.size)
	return d.need <= room
}

// allows reports whether the limits, the Mins and the claims' safety leave room for a request, whoever waits.
func (v view) allows(r Request) bool {
	b := r.Budget
	if !b.IsClaim() {
		return r.Size <= v.unclaimed(b)
	}
	return r.Size <= b.need() && v.isSafe(b.parent, demandOf(r), b.used > 0)
}

// obstruction gives the innermost budget that has no room for a request, or nil.
func (v view) obstruction(r Request) *Budget {
	for v.top = r.Budget.member(); v.top != nil && v.allows(r); {
		v.top = v.top.parent
	}
	return v.top
}

// shortfall gives the least that must come back in b, of memory outside claims, for a request to be served. It is 0 if
// nothing measurable is missing.
func (v view) shortfall(b *Budget, r Request) int64 {
	v.top = b
	low, high := int64(0), b.taken()
	for low < high {
		v.extra = (low + high) / 2
		if v.allows(r) {
			high = v.extra
		} else {
			low = v.extra + 1
		}
	}
	if b.parent != nil {
		return low
	}
	return max(low, r.Size+v.queue.MustLeave(r.Budget, r.Size)-v.queue.retries.supply.Free)
}

// MustLeave gives the bytes for which the source must still have pages after a grant: the unused Mins.
func (q *Queue) MustLeave(b *Budget, size int64) int64 {
	if q.root.unusedMins == 0 {
		return 0
	}
	if borrowed := b.borrowedAt(q.root, size); borrowed > 0 {
		return q.root.unusedMins - (size - borrowed)
	}
	// Within its own Min, a share answers only for its own partly used pages. The others' blocks have at most two each.
	share := b.member()
	others := q.root.unusedMins - share.unusedMins
	for outer := share; outer.parent != nil; outer = outer.parent {
		others -= outer.unusedMin()
	}
	theirEdges := 2*q.page*int64(q.root.blocks-share.blocks) + q.retries.supply.Slack
	return max(others-theirEdges-q.margin, 0)
}

// Required gives what must stay free for the claims inside b to finish.
func (q *Queue) Required(b *Budget) int64 { return view{queue: q}.required(b.member()) }
