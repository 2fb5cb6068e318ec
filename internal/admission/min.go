package admission

// This file sets the Min of a share aside.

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
		q.forgetLasting(outer)
	}
}
