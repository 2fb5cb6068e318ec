package admission

import (
	"cmp"
	"sort"
)

// This file tests whether a grant leaves every claim able to finish.
//
// Each share and the root has a bank, whose parties are its claims that hold memory. A share is one party in its parent's
// bank: it needs what all its claims need to finish, less its unused Min. That is exact without shares, and with them it can
// only make a request wait that might have gone. Memory outside claims is taken never to come back, but for the IfSpare buffers of a
// budget that has a cache: those are a party that needs nothing.
//
// Banks are brought up to date only when asked, since a claim that can finish with what is free now need not ask.

func (q *Queue) markStale(b *Budget) {
	q.isolated = nil
	for ; b.parent != nil && b.stale.Line() == nil; b = b.parent {
		b.parent.interior.stale.Join(&b.stale, b)
	}
}

// updateBanks brings every bank up to date, which undoes isolate.
func (q *Queue) updateBanks() {
	q.isolated = nil
	q.updateBank(q.root)
}

func (q *Queue) updateBank(b *Budget) {
	bank := &b.interior.bank
	for inner := range b.interior.stale.All() {
		inner.stale.Leave()
		var need, held Amount
		var sureWaste int64
		if !inner.IsClaim() {
			q.updateBank(inner)
			sureWaste = inner.interior.sureWaste
			need = inner.interior.bank.required().atMost(inner.limit.minus(inner.taken())).beyond(inner.unusedMin())
			held = inner.reserved().beyond(inner.taken().minus(inner.interior.bank.held()).atLeast(inner.min))
		} else if inner.claim.holds {
			need, held = q.need(inner), inner.used
			sureWaste = q.sureWaste(inner, need)
			inner.claim.lowest = min(cmp.Or(inner.claim.lowest, unbounded), held.Footprint+need.Footprint)
			if inner.claim.watchedSince.IsZero() && q.isHopeless(inner, need) {
				q.addChore(inner)
			}
		}
		bank.set(&inner.party, need, held)
		inner.setSureWaste(sureWaste)
	}
	bank.set(&b.interior.spareParty, Amount{}, both(b.yielding()))
}

func (b *Budget) setSureWaste(waste int64) {
	b.parent.interior.sureWaste += waste - b.sureWaste
	b.sureWaste = waste
}

// yielding gives the bytes that b's own caches can be asked for.
func (b *Budget) yielding() int64 {
	if b.pressure.ownCaches == 0 {
		return 0
	}
	return b.interior.spareBytes
}

// required gives what requests outside claims must leave free in b for its claims to finish.
func (q *Queue) required(b *Budget) Amount {
	if b.interior.jam.holders == 0 {
		return Amount{}
	}
	q.updateBanks()
	required := b.interior.bank.required()
	required.Footprint = min(required.Footprint, required.Bytes+max(b.interior.sureWaste, b.ceiling().Footprint/guessedPart))
	return required
}

// isolate takes a share, and those around it, out of their parents' banks until the next update.
func (q *Queue) isolate(share *Budget) {
	if q.isolated == share && q.root.interior.spareParty.held.Bytes == q.root.yielding() {
		return
	}
	q.updateBanks()
	for b := share; b.parent != nil; b = b.parent {
		b.parent.interior.bank.set(&b.party, Amount{}, Amount{})
	}
	q.markStale(share)
	q.isolated = share
}

// A view is how the budgets are looked at for one question.
type view struct {
	queue *Queue
	// top, if it is set, is taken for the root: the budgets around it are ignored. With onlyMin it has no more room than its Min.
	top     *Budget
	onlyMin bool
	// extra is taken to have come back in the budget at, and so in those around it.
	at    *Budget
	extra Amount
}

func (q *Queue) view() view { return view{queue: q} }

// within gives the view that ignores all around b.
func (q *Queue) within(b *Budget) view { return view{queue: q, top: b} }

func (v view) isTop(b *Budget) bool { return b.parent == nil || b == v.top }

func (v view) free(b *Budget) Amount {
	free := b.limit.minus(b.taken())
	if v.at != nil && b.depth <= v.at.depth {
		free = free.plus(v.extra)
	}
	if v.onlyMin && b == v.top {
		free = free.atMost(b.unusedMin())
	}
	return free
}

// room gives what could be lent in b now.
func (v view) room(b *Budget) Amount {
	free := v.free(b).atLeast(Amount{})
	if v.isTop(b) {
		return free
	}
	return free.atMost(b.unusedMin().plus(v.room(b.parent)))
}

// unclaimed gives what could be lent in b for good, and still let every claim finish.
func (v view) unclaimed(b *Budget) Amount {
	required := v.queue.required(b)
	own := v.free(b).beyond(required)
	if v.isTop(b) {
		return own
	}
	return own.atMost(b.unusedMin().beyond(required).plus(v.unclaimed(b.parent)))
}

// eventually gives the room in b once all claims have finished that can while size more is lent there, and how many cannot.
func (v view) eventually(b *Budget, size Amount) (room Amount, others int) {
	room = v.free(b)
	if !v.isTop(b) {
		outer, outerOthers := v.eventually(b.parent, size.beyond(b.unusedMin()))
		room, others = room.atMost(b.unusedMin().plus(outer.atLeast(Amount{}))), 2*outerOthers
	}
	returned, unfinished := b.interior.bank.finishing(room.minus(size))
	return room.plus(returned), others + unfinished
}

// isSafe reports whether a claim in b could still finish after a grant. Then so can all who could before, since it gives
// everything back. holds says whether the claim is in the bank itself.
//
// The last claim to finish will have all that there is. More it cannot have, so its forecast is not held against it.
func (v view) isSafe(b *Budget, d demand, holds bool) bool {
	now := v.room(b)
	if !d.size.fits(now) {
		return false
	}
	if d.need.fits(now) {
		return true
	}
	v.queue.isolate(b)
	isEnough := func(v view) bool {
		room, others := v.eventually(b, d.size)
		room = room.atLeast(Amount{})
		isLast := others == 0 || holds && others == 1
		return d.need.fits(room) || isLast && Amount{d.need.Bytes, d.frugal}.fits(room)
	}
	if isEnough(v) {
		return true
	}
	for share := b; !v.isTop(share); share = share.parent { // within a Min, it matters not who else cannot finish
		if inMin := (view{queue: v.queue, top: share, onlyMin: true}); share.min.Bytes > 0 && d.size.fits(inMin.room(b)) && isEnough(inMin) {
			return true
		}
	}
	// What fits in the claim's own pages takes only bytes, and so hurts nobody while no claim needs those bytes.
	return d.size.Footprint == 0 && d.size.Bytes <= v.unclaimed(b).Bytes
}

// allows reports whether the limits, the Mins and the claims' safety leave room for a request, whoever waits.
func (v view) allows(r Request) bool {
	b, d := r.Budget, v.queue.demandOf(r)
	if !b.IsClaim() {
		return d.size.fits(v.unclaimed(b)) && (r.Beside == 0 || d.need.fits(v.room(b)))
	}
	return r.Size <= b.remaining() && v.isSafe(b.parent, d, b.claim.holds)
}

// obstruction gives the innermost share, or else the root, that has no room for a request; or nil.
func (q *Queue) obstruction(r Request) *Budget {
	b := r.Budget.member()
	for b != nil && q.within(b).allows(r) {
		b = b.parent
	}
	return b
}

// shortfall gives the least that must come back in b, of memory outside claims, for a request to be served. It is 0 if
// nothing measurable is missing.
func (q *Queue) shortfall(b *Budget, r Request) int64 {
	if b.IsClaim() {
		return max(r.Size-b.remaining(), 0)
	}
	v := view{queue: q, top: b, at: b}
	allowsWith := func(extra int) bool {
		v.extra = both(int64(extra))
		return v.allows(r)
	}
	// Mostly only the request's own room is missing, which spares the search.
	missing := int(max(q.demandOf(r).size.minus(v.room(r.Budget.member())).larger(), 0))
	if allowsWith(missing) {
		return int64(missing)
	}
	return int64(sort.Search(int(b.taken().larger()+b.given-b.limit.Bytes), allowsWith))
}

// Required gives what must stay free for the claims inside b to finish.
func (q *Queue) Required(b *Budget) int64 { return q.required(b.member()).larger() }
