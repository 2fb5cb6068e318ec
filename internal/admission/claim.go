package admission

import (
	"time"

	"github.com/allot/allot/internal/line"
)

// A claim is a job that allocates as it goes, and has said the most that it will hold. Memory is lent only if every claim
// that holds some can still finish in some order. safety.go has that test, and forecast.go what a claim may yet need.
type claim struct {
	age        uint64 // a ticket
	begunAt    uint64 // the ticket at which it last began to hold memory; 0 if it never has
	holds      bool
	hasEntries bool                // its job holds entries of a cache, so it counts as holding memory until its Close
	begun      line.Entry[*Budget] // from its first block until its Close
	buckets    line.Line[*bucket]

	blocked   int                 // its waiters that it cannot go on without
	isBlocked line.Entry[*Budget] // while it holds memory and has such a waiter

	forecast
}

// Begin has a claim count as one that holds memory, until its Close.
func (q *Queue) Begin(b *Budget) {
	b.claim.hasEntries = true
	q.needChanged(b)
}

// remaining gives the bytes that a claim may yet ask for.
func (b *Budget) remaining() int64 {
	if b.Phase != Open {
		return 0
	}
	return max(b.limit.Bytes-b.used.Bytes, 0)
}

// CouldServe reports whether a request could be served if all others freed what they hold. In a claim, that leaves out what the claim
// itself holds, unless it can be asked to spill.
func (q *Queue) CouldServe(r Request) bool { return r.largest().fits(r.Budget.member().ceiling()) }

// largest gives what must be under the ceiling for a request ever to be served.
func (r Request) largest() Amount {
	b := r.Budget
	switch {
	case !b.IsClaim():
		return Amount{max(r.Size, r.Shown), r.Extent}.plus(both(r.Beside))
	case r.Size > b.limit.Bytes || r.Size > b.remaining()+b.returning && !r.maySpill():
		return both(unbounded)
	case !b.claim.holds:
		return Amount{b.limit.Bytes, max(b.limit.Bytes, r.Extent)} // a claim that could never finish must not begin
	}
	return Amount{r.Size, r.Extent}
}

func (r Request) maySpill() bool {
	p := r.Budget.pressure
	return p != nil && p.ownCaches > 0 && !p.spilledAll && !r.Spare && !r.Try
}

// claimChanged follows any change in what a claim holds or may need.
func (q *Queue) claimChanged(b *Budget) {
	c := &b.claim
	if holds := b.blocks > 0 || c.hasEntries; holds != c.holds {
		c.holds = holds
		q.countHolder(b)
	}
	if c.holds {
		q.largestClaim = max(q.largestClaim, b.footprint+q.need(b).larger())
	}
	b.noteBlocked()
	if q.waiters.Len() > 0 {
		for outer := b.parent; outer != nil; outer = outer.parent {
			outer.interior.jam.since = time.Time{}
		}
	}
	for bucket := range c.buckets.All() {
		bucket.refresh()
	}
}

// countHolder follows a claim's first block, or its last.
func (q *Queue) countHolder(b *Budget) {
	c, change := &b.claim, -1
	if c.holds {
		change, c.begunAt, c.lowest = +1, q.lastTicket, 0
		if c.begun.Line() == nil && b.Phase == Open {
			q.begunClaims.Join(&c.begun, b)
			q.noteHighest(b, 0)
		}
	}
	if q.root.interior.jam.holders+change == 0 {
		q.largestClaim = 0
	}
	b.parent.interior.crowd.holders += change
	for outer := b.parent; outer != nil; outer = outer.parent {
		outer.interior.jam.holders += change
		if !c.holds {
			outer.interior.precedence.claimEnded()
		}
	}
}

func (b *Budget) noteBlocked() {
	c, change := &b.claim, 0
	switch is, was := c.holds && c.blocked > 0, c.isBlocked.Line() != nil; {
	case is == was:
		return
	case is:
		b.parent.interior.crowd.blocked.Join(&c.isBlocked, b)
		change = +1
	default:
		c.isBlocked.Leave()
		change = -1
	}
	for outer := b.parent; outer != nil; outer = outer.parent {
		outer.interior.jam.blocked += change
	}
}
