package admission

// This file opens and closes shares and claims.

// MayNest reports whether a share or claim may be opened in b.
func (b *Budget) MayNest() bool { return !b.IsClaim() && b.depth < MostDepth }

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

// OpenClaim makes b a claim in parent. wasteful says that its default options make blocks keep more than their size.
func (q *Queue) OpenClaim(b, parent *Budget, most int64, wasteful bool) {
	q.lastTicket++
	b.claim.age, b.claim.declared = q.lastTicket, wasteful
	q.open(b, parent, most)
	b.claim.leeway = max(mostBreaks*q.page, (b.FootprintCeiling()-most)/guessedPart)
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
	b.parent.interior.bank.set(&b.party, Amount{}, Amount{})
	b.setSureWaste(0)
	if b.pressure != nil {
		q.setRefused(b, Request{})
	}
	q.dropChore(b)
}
