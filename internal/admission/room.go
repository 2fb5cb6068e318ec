package admission

import "iter"

// This file is for a root whose memory others draw on too. What they leave acts as its limit, and can change at any time.

// Room is what the root may have beside those others, in bytes.
type Room struct {
	Limit   int64 // for now; never less than Firm
	Credit  int64 // without asking them
	Ceiling int64 // at best
	Spare   int64 // for requests that take only what nobody needs
	Shed    int64 // what caches should give up for the others
	// Overdrawn holds back all but claims that have begun, as a limit that is being lowered does.
	Overdrawn bool
}

// SetRoom reports whether Next has more to do because of it.
func (q *Queue) SetRoom(room Room) (eased bool) {
	p, old, limit := q.root.pressure, q.root.pressure.room, q.root.limit
	if room == old {
		return false
	}
	q.exceptions += oneIf(room.Overdrawn) - oneIf(old.Overdrawn)
	p.room = room
	q.touch(q.root)
	if both(min(room.Limit, q.root.given)) != limit {
		q.SetLimit(q.root, q.root.given)
	}
	hasMore := q.root.limit.Bytes > limit.Bytes || old.Overdrawn && !room.Overdrawn || room.Spare > old.Spare && q.spareEntries > 0
	return hasMore && q.Len() > 0 || room.Shed > old.Shed
}

// Firm gives what the root cannot do without: what is lent or set aside, and what its claims need to finish.
func (q *Queue) Firm() int64 { return q.root.taken().plus(q.required(q.root)).larger() }

// Yielding gives what caches hold by IfSpare.
func (q *Queue) Yielding() int64 {
	if !q.HasCaches() {
		return 0
	}
	return q.spareBytes
}

// FirmAfter gives no less than Firm would be after a grant. It is quick if the answer is at most enough.
func (q *Queue) FirmAfter(r Request, enough int64) int64 {
	cost, need := q.whole(r.Worst), q.whole(r.Worst+r.Beside)
	if r.Budget.IsClaim() {
		need = max(q.footprintNeeded(r.Budget, r), r.Budget.remaining())
	}
	if r.Moves { // both blocks are there for a moment
		cost += r.Budget.footprint
	}
	taken := q.root.taken().larger()
	if bound := taken + cost + max(need, q.largestClaim); bound <= enough {
		return bound
	}
	return min(max(q.Firm()+cost, taken+need), q.root.given)
}

// Allows reports whether the limits and the claims' safety leave room for a request, whoever waits.
func (q *Queue) Allows(r Request) bool { return q.view().allows(r) }

// Lack gives the first waiter for which the root has no room, or nil, and how much is missing there.
func (q *Queue) Lack() (_ *Entry, missing int64) {
	e := q.root.pressure.waiter
	if e == nil {
		return nil, 0
	}
	return e, max(q.shortfall(q.root, e.Request), q.missing(q.root, e))
}

// Largest gives the most that any waiter needs of the root at once.
func (q *Queue) Largest() int64 {
	h := q.root.interior
	return h.order.summary().largest.atLeast(h.shares.summary().largest).Bytes
}

// Needs gives the most that the root must be able to have for the request, or 0 for one of a claim that has begun.
func (r Request) Needs() int64 {
	if r.HasBegun() {
		return 0
	}
	return r.drainSize()
}

// HasBegun reports whether the request is of a claim that holds memory.
func (r Request) HasBegun() bool { return r.class() == holding }

// Holders yields the claims that are open and hold memory.
func (q *Queue) Holders() iter.Seq[*Budget] {
	return func(yield func(*Budget) bool) {
		for b := range q.begunClaims.All() {
			if b.claim.holds && !yield(b) {
				return
			}
		}
	}
}

// MayOverlook reports whether so much could be held in a share, unknown to the queue, and every claim still finish and every Min be had,
// also after a grant.
func (q *Queue) MayOverlook(in *Budget, unknown int64, r Request) bool {
	root := q.root
	if root.interior.jam.holders == 0 && root.unusedMins == (Amount{}) && !r.Budget.IsClaim() && r.Beside == 0 && !r.Apart {
		return true // nothing is promised
	}
	after := q.whole(r.Worst + r.Beside)
	if r.Budget.IsClaim() {
		after += q.footprintNeeded(r.Budget, r)
	}
	return unknown+after <= q.view().unclaimed(in).smaller()
}

// HasRoomFor reports whether the root has so many bytes to spare, and a page or chunk.
func (q *Queue) HasRoomFor(size int64) bool { return size <= q.root.limit.Bytes-q.Firm()-q.grain }

// SetAside returns the Min of all shares together, which does not come back even when every buffer has.
func (q *Queue) SetAside() int64 { return q.root.interior.setAside.larger() }

// NeedsBesideMins returns Needs, with the Min of the shares that the request is not in. It is 0 where Needs is.
func (r Request) NeedsBesideMins() int64 {
	if r.Needs() == 0 {
		return 0
	}
	b := r.Budget.member()
	needs := both(r.Needs()).plus(b.interior.setAside)
	for ; b.parent != nil; b = b.parent {
		needs = needs.plus(b.parent.interior.setAside).minus(b.guarantee())
	}
	return needs.larger()
}
