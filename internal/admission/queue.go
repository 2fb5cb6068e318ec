// Package admission decides which waiting request is served next. It is a plain state machine: it is told the time and
// the supply of memory, names a request to attempt, and gives the deadline by which it must be asked again.
//
// Budgets form a tree: the root, shares, and claims as leaves. Shares take turns by what they hold, and in each the waiters are
// in order of priority and then of age. Whoever fits is served, unless that would leave a claim unable to finish (safety.go),
// or a drain for an earlier waiter holds it back (drain.go).
package admission

import (
	"iter"
	"time"

	"github.com/allot/allot/internal/line"
)

// Config describes a queue.
type Config struct {
	Limit int64
	Page  int64 // the unit in which the source holds memory, or 0
	// Unit is the size of every block of a pool, which has no shares or claims; or 0.
	Unit int64
}

// Queue holds the entries of one actor.
type Queue struct {
	Shortages Shortages

	root *Budget
	// exceptions counts what keeps a newcomer from going by the root's room alone: waiters, shares, claims and shortages.
	exceptions int
	lastTicket uint64
	lastServed time.Time
	unit       int64

	page, margin int64
	chooser      chooser
	drains       drains
	retries      retries
	claims       claims
	isolated     *Budget // see isolate

	waiters, tries line.Line[*Entry] // in the order of their arrival
	spareEntries   int
	serving        bool // Next has named a waiter, and has yet to say that there is no other
}

// NewQueue makes an empty queue around a root, whose memory the caller owns.
func NewQueue(root *Budget, config Config) *Queue {
	root.limit, root.interior = config.Limit, new(interior)
	// What a claim frees may share its pages with others, and what it asks for may begin in the middle of one. Hundreds of
	// jobs in 256 MiB need about 1 MiB for that with pages of 4 KiB, and 16 MiB with pages of 2 MiB.
	margin := min(config.Limit/16, max(8*config.Page, config.Limit/256))
	if config.Page == 0 {
		margin = 0
	}
	q := &Queue{root: root, page: config.Page, unit: config.Unit, margin: margin}
	q.Shortages.queue, q.chooser.queue, q.drains.queue, q.claims.queue = q, q, q, q
	return q
}

// Demand sums up the entries.
type Demand struct {
	Waiters, Tries    int
	Bytes             int64     // that the waiters ask for
	Smallest, Largest int64     // among the root's own
	Priority          int       // of the first of those in order
	Oldest            time.Time // zero if there is no waiter
	LastServed        time.Time // when the waiter that was last served came
	LastTicket        uint64
	AllSpare          bool
}

// Demand says what waits.
func (q *Queue) Demand() Demand {
	d := Demand{Waiters: q.waiters.Len(), Tries: q.tries.Len(), Bytes: q.root.waitingBytes, LastTicket: q.lastTicket, LastServed: q.lastServed}
	d.AllSpare = q.spareEntries == q.Len()
	if d.Waiters > 0 {
		d.Oldest = q.waiters.Oldest().Value.Since
	}
	if order := &q.root.interior.order; order.tree.Root() != nil {
		all := &order.tree.Root().all
		d.Smallest, d.Largest, d.Priority = all.any, all.largest, order.first().rank.priority
	}
	return d
}

// Len counts the waiters and the tries.
func (q *Queue) Len() int { return q.waiters.Len() + q.tries.Len() }

// IsQuiet reports that Next would do nothing.
func (q *Queue) IsQuiet() bool { return q.Len()|q.Shortages.tracked.Len() == 0 }

// NextTicket gives the ticket that a newcomer would get.
func (q *Queue) NextTicket() uint64 { return q.lastTicket + 1 }

// Waiters yields them, oldest first. The one just yielded may be removed.
func (q *Queue) Waiters() iter.Seq[*Entry] { return q.waiters.All() }

// IsOpen is the quick part of MayAttempt: it reports that there is nothing to consider but room, and that there is room.
func (q *Queue) IsOpen(size int64) bool { return q.exceptions == 0 && size <= q.root.limit-q.root.used }

// MayAttempt reports whether a newcomer may go to the source at once, or a try that was parked again. A request that may
// wait must otherwise be added, and Next decides.
func (q *Queue) MayAttempt(r Request, supply Supply) bool {
	q.retries.observe(supply)
	member := r.Budget.member()
	if q.waiters.Len() > 0 && !r.Try && q.isBehindOthers(r) || r.Spare && (q.serving || r.Size > q.Shortages.spare(member)) {
		return false
	}
	if q.Shortages.tracked.Len() > 0 && r.class() != holding && r.drainSize() > member.passage((*Budget).whileLowering) {
		return false
	}
	return q.view().allows(r)
}

func (q *Queue) isBehindOthers(r Request) bool {
	member := r.Budget.member()
	if member.interior.crowd.isFull() && r.class() == opening {
		return true
	}
	for b := member; b != nil; b = b.parent {
		if b.interior.drain.head != nil && r.class() != holding {
			return true
		}
	}
	mayEqual := r.Budget.waiters > 0 && (q.retries.any() || r.Budget.IsClaim())
	return q.serving || mayEqual && member.interior.order.byKey[r.key()] != nil
}

// Add parks an entry that has its Request, ID and Since.
func (q *Queue) Add(e *Entry) {
	q.lastTicket++
	e.Ticket = q.lastTicket
	q.count(e, +1)
	e.Budget.entries.Join(&e.inBudget, e)
	if e.Try {
		q.tries.Join(&e.arrival, e)
		return
	}
	q.waiters.Join(&e.arrival, e)
	member := e.Budget.member().interior
	member.arrivals.Join(&e.inMember, e)
	member.order.add(e)
}

func (q *Queue) count(e *Entry, change int) {
	if e.Spare {
		q.spareEntries += change
	}
	if !e.Try {
		q.exceptions += change
		e.Budget.countWaiter(e.Size, change)
		q.claims.countBlocked(e, change)
	}
}

// Remove takes out an entry that was answered.
func (q *Queue) Remove(e *Entry, now time.Time) {
	e.arrival.Leave()
	e.inBudget.Leave()
	if e.Try {
		q.count(e, -1)
		return
	}
	if e.served {
		q.lastServed = e.Since
	}
	e.inMember.Leave()
	member := e.Budget.member().interior
	member.order.remove(e)
	q.count(e, -1)
	if member.arrivals.Len() == 0 {
		member.crowd.most, member.crowd.growsAt = 0, time.Time{}
	}
	if e.drainedIn != nil {
		q.drains.headLeft(e.drainedIn, now)
	}
	q.Shortages.forget()
	if q.waiters.Len() == 0 {
		q.serving, q.claims.stuckSince = false, time.Time{}
	}
}

// Next gives an entry and its verdict, or nil. The caller must Remove it, or say that its attempt Failed. Call Next until it
// gives nil after every change to the queue or the supply, and at the Deadline.
func (q *Queue) Next(supply Supply, now time.Time) (*Entry, Verdict) {
	q.retries.observe(supply)
	q.Shortages.refusalEnds = q.Shortages.ageRefusals(now)
	if q.waiters.Len() > 0 {
		next, verdict := q.chooser.choose(now)
		q.serving = next != nil
		if next != nil {
			return next, verdict
		}
	}
	for try := range q.tries.All() {
		if try.triedAt != q.retries.version+1 {
			return try, Attempt
		}
		if !try.isSlow {
			break
		}
	}
	return nil, Attempt
}

// Failed records what an entry that was attempted waits for, and the supply just after that.
func (q *Queue) Failed(e *Entry, obstacle Obstacle, supply Supply, now time.Time) {
	// What the attempt did to the cache, another could have done itself. If that counted, two could wake each other for ever.
	q.retries.supply.Reserved = supply.Reserved
	q.retries.observe(supply)
	if e.Try {
		e.triedAt, e.isSlow = q.retries.version+1, obstacle == AwaitsDriver
		return
	}
	q.retries.add(e.bucket, obstacle, now)
	e.bucket.refresh()
}

// Deadline gives the time at which Next may have an entry though nothing else has changed, or the zero time.
func (q *Queue) Deadline() time.Time {
	at := q.Shortages.refusalEnds
	if q.waiters.Len() == 0 {
		return at
	}
	at = Earliest(Earliest(at, q.retries.deadline()), q.claims.stuckDeadline())
	q.root.eachWithWaiters(func(b *Budget) {
		at = Earliest(Earliest(at, b.interior.drain.deadline()), b.interior.crowd.growsAt)
	})
	return at
}
