package admission

import (
	"time"

	"github.com/allot/allot/internal/line"
)

// A claim is a job that allocates as it goes, and has said the most that it will hold. Memory is lent only if every claim
// that holds some can still finish in some order; safety.go has that test.
type claim struct {
	age     uint64 // a ticket
	holds   bool
	buckets line.Line[*bucket]
	blocked int                 // its waiters that it cannot go on without
	inLine  line.Entry[*Budget] // while it holds memory and is blocked
}

// claims is what a queue knows of all its claims together.
type claims struct {
	queue      *Queue
	holders    int
	blocked    line.Line[*Budget]
	returning  int64
	stuckSince time.Time // zero while any can move
}

// Claims count bytes and the limit counts pages, so they can all be stuck though the test of safety passed. Then the
// youngest is failed, after a time in which another of a job's goroutines, or a holder outside claims, may yet free.
const stuckAlone, stuckBesideOthers = time.Second, 5 * time.Second

// OpenClaim makes b a claim in parent.
func (q *Queue) OpenClaim(b, parent *Budget, most int64) {
	q.lastTicket++
	b.claim.age = q.lastTicket
	q.open(b, parent, most)
}

// need is what a claim may yet ask for.
func (b *Budget) need() int64 {
	if b.Phase != Open {
		return 0
	}
	return max(b.limit-b.used, 0)
}

// Left gives the most that a request in b could get without a free in b's own claim, if it is one.
func (b *Budget) Left() int64 {
	if !b.IsClaim() {
		return b.Ceiling()
	}
	if b.used == 0 && b.limit > b.parent.Ceiling() {
		return 0 // it could never finish, so it must not begin
	}
	return b.limit - b.used + b.returning
}

func (all *claims) changed(b *Budget) {
	c := &b.claim
	if holds := b.used > 0; holds && !c.holds {
		all.holders++
		b.parent.interior.crowd.holders++
	} else if !holds && c.holds {
		all.holders--
		b.parent.interior.crowd.holders--
	}
	c.holds, all.stuckSince = b.used > 0, time.Time{}
	all.noteBlocked(b)
	for bucket := range c.buckets.All() {
		bucket.refresh()
	}
}

func (all *claims) noteBlocked(b *Budget) {
	c := &b.claim
	switch is, was := c.holds && c.blocked > 0, c.inLine.Line() != nil; {
	case is && !was:
		all.blocked.Join(&c.inLine, b)
		b.parent.interior.crowd.blocked++
	case was && !is:
		c.inLine.Leave()
		b.parent.interior.crowd.blocked--
	}
}

func (all *claims) countBlocked(e *Entry, change int) {
	if e.Budget.IsClaim() && !e.Passive && !e.Spare {
		e.Budget.claim.blocked += change
		all.noteBlocked(e.Budget)
	}
}

// unstick acts once every claim that holds memory waits. It lets the one nearest its end use the margin, and as a last
// resort fails the youngest.
func (all *claims) unstick(now time.Time) (*Entry, Verdict) {
	if all.holders == 0 || all.blocked.Len() < all.holders || all.returning > 0 || all.queue.retries.byDriver.Len() > 0 {
		all.stuckSince = time.Time{}
		return nil, Attempt
	}
	var nearest, youngest *Entry
	for b := range all.blocked.All() {
		for bucket := range b.claim.buckets.All() {
			e := bucket.first()
			if e.Passive || e.Spare {
				continue
			}
			if obstacle := bucket.refusal.obstacle; obstacle == AwaitsReclaim || obstacle == AwaitsWork {
				all.stuckSince = time.Time{}
				return nil, Attempt
			}
			if youngest == nil || b.claim.age > youngest.Budget.claim.age {
				youngest = e
			}
			isNearer := nearest == nil || b.need() < nearest.Budget.need()
			if isNearer && !bucket.refusal.stands() && (view{queue: all.queue}).allows(e.Request) {
				nearest = e
			}
		}
	}
	if nearest != nil {
		return nearest, Attempt
	}
	if all.stuckSince.IsZero() {
		all.stuckSince = now
	}
	if now.Before(all.stuckDeadline()) {
		return nil, Attempt
	}
	return youngest, Deadlocked
}

func (all *claims) stuckDeadline() time.Time {
	switch since := all.stuckSince; {
	case since.IsZero():
		return since
	case all.queue.root.used > all.queue.root.claimed:
		return since.Add(stuckBesideOthers)
	default:
		return since.Add(stuckAlone)
	}
}
