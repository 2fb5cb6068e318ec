package admission

import (
	"cmp"
	"slices"
)

// Ceiling gives the most that could ever be lent at once in b: what its limit and those around it leave beside the Min of
// other shares.
func (b *Budget) Ceiling() int64 {
	if b.IsClaim() {
		return min(b.limit, b.parent.Ceiling())
	}
	ceiling, aside := int64(nothing), b.interior.setAside
	for ; b.parent != nil; b = b.parent {
		ceiling = min(ceiling, b.limit-aside)
		aside += b.parent.interior.setAside - b.guarantee()
	}
	return min(ceiling, b.limit-aside)
}

// LeastLimit gives the lowest limit of a share or the root that leaves each Min, and room for size in inner.
func (b *Budget) LeastLimit(inner *Budget, size int64) int64 {
	least := size + inner.interior.setAside
	for ; inner != b; inner = inner.parent {
		least = max(least, inner.min) + inner.parent.interior.setAside - inner.guarantee()
	}
	return max(least, b.min)
}

// MayNest reports whether a share or claim may be opened in b.
func (b *Budget) MayNest() bool { return !b.IsClaim() && b.depth < MostDepth }

// OpenShare makes b a share of parent. Its Min must be allowed as a request is.
func (q *Queue) OpenShare(b, parent *Budget, least, limit int64) {
	b.interior = new(interior)
	q.open(b, parent, limit)
	q.setMin(b, least)
}

func (q *Queue) open(b, parent *Budget, limit int64) {
	b.parent, b.depth, b.limit = parent, parent.depth+1, limit
	parent.interior.inner.Join(&b.inParent, b)
	q.exceptions++
}

func (q *Queue) setMin(b *Budget, least int64) {
	if least == b.min {
		return
	}
	footprint, guarantee := b.footprint(), b.guarantee()
	b.min = least
	for ; b.parent != nil; b = b.parent {
		taken, aside := b.footprint()-footprint, b.guarantee()-guarantee
		outer := b.parent
		footprint, guarantee = outer.footprint(), outer.guarantee()
		outer.unusedMins += taken
		outer.interior.setAside += aside
		q.markStale(b)
		q.drains.forgetLasting(outer)
	}
}

// Close drops what is set aside for a share, or what a claim may yet need.  Its waiters must not be served.
func (q *Queue) Close(b *Budget) {
	b.Phase = Closing
	if b.IsClaim() {
		q.markStale(b)
	} else {
		q.setMin(b, 0)
	}
}

// Drop forgets a share or claim that is closed and empty.
func (q *Queue) Drop(b *Budget) {
	q.exceptions--
	b.inParent.Leave()
	b.stale.Leave()
	b.parent.interior.bank.Set(&b.party, 0, 0)
}

// SetLimit changes a limit. A lower one must hold already; see Lower. A claim's may only be lowered.
func (q *Queue) SetLimit(b *Budget, limit int64) {
	b.limit = limit
	if b.IsClaim() {
		q.markStale(b)
		q.claims.changed(b)
	}
}

// heldAboveMin orders the shares that wait.
func (b *Budget) heldAboveMin() int64 { return b.used - b.min }

// appendMembers adds b and the shares inside it that have waiters of their own, in the order of service: whoever holds
// least above its Min goes first, and b's own requests count as one more share.
func (b *Budget) appendMembers(members []*Budget) []*Budget {
	h := b.interior
	slices.SortStableFunc(h.waitingShares, func(x, y *Budget) int { return cmp.Compare(x.heldAboveMin(), y.heldAboveMin()) })
	ownWait := h.arrivals.Len() > 0
	for _, share := range h.waitingShares {
		if ownWait && b.used-h.inShares <= share.heldAboveMin() {
			members, ownWait = append(members, b), false
		}
		members = share.appendMembers(members)
	}
	if ownWait {
		members = append(members, b)
	}
	return members
}

// countWaiter adds a waiter to the figures of b and those around it, or takes one away.
func (b *Budget) countWaiter(size int64, change int) {
	for ; b != nil; b = b.parent {
		b.waiters += change
		b.waitingBytes += size * int64(change)
		if b.IsClaim() || b.parent == nil {
			continue
		}
		shares := &b.parent.interior.waitingShares
		if b.waiters == 0 {
			at := slices.Index(*shares, b)
			*shares = slices.Delete(*shares, at, at+1)
		} else if b.waiters == 1 && change > 0 {
			*shares = append(*shares, b)
		}
	}
}
