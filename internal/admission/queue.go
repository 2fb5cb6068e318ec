// Package admission decides which waiting request is served next. It is a plain state machine: it is told the time and
// the supply of memory, names a request to attempt, and gives the deadline by which it must be asked again.
//
// Waiters are in order of priority, and then of age. Whoever fits is served, unless a drain for an earlier waiter holds it
// back; drain.go has that rule.
package admission

import (
	"iter"
	"math"
	"time"

	"github.com/allot/allot/internal/line"
)

// Never, as the time after which a request may pass, leaves that to the drains.
const Never time.Duration = math.MaxInt64

// Queue holds the entries of one actor.
type Queue struct {
	passAfter time.Duration
	root      Budget
	epoch     uint32 // counts the drains that failed
	retries   retries

	waiters, tries line.Line[*Entry]   // in the order of their arrival
	young          *line.Entry[*Entry] // the oldest waiter that is not overdue
	waitingBytes   int64
	lastTicket     uint64
	serving        bool // Next has named an entry, and has yet to say that there is no other
}

// NewQueue makes an empty queue. No drain holds back a request that has waited for passAfter.
func NewQueue(limit int64, passAfter time.Duration) *Queue {
	return &Queue{passAfter: passAfter, root: Budget{limit: limit}}
}

// Demand sums up the entries.
type Demand struct {
	Waiters, Tries int
	Bytes          int64     // that the waiters ask for
	Smallest       int64     // among them
	Priority       int       // of the first in order
	Oldest         time.Time // zero if there is no waiter
	LastTicket     uint64
}

// OldestWait gives the time for which the oldest waiter has waited.
func (d Demand) OldestWait(now time.Time) time.Duration {
	if d.Waiters == 0 {
		return 0
	}
	return now.Sub(d.Oldest)
}

// Demand says what waits.
func (q *Queue) Demand() Demand {
	d := Demand{Waiters: q.waiters.Len(), Tries: q.tries.Len(), Bytes: q.waitingBytes, LastTicket: q.lastTicket}
	if d.Waiters > 0 {
		d.Smallest = q.root.order.tree.Root().all.any
		d.Priority = q.root.order.find(func(*smallest) bool { return true }).key.Priority
		d.Oldest = q.waiters.Oldest().Value.Since
	}
	return d
}

// Len counts the waiters and the tries.
func (q *Queue) Len() int { return q.waiters.Len() + q.tries.Len() }

// NextTicket gives the ticket that a newcomer would get.
func (q *Queue) NextTicket() uint64 { return q.lastTicket + 1 }

// Waiters yields them, oldest first. The one just yielded may be removed.
func (q *Queue) Waiters() iter.Seq[*Entry] { return q.waiters.All() }

// Tries is Waiters for the tries.
func (q *Queue) Tries() iter.Seq[*Entry] { return q.tries.All() }

// IsOpen is the quick part of MayAttempt: it reports that nobody waits, and that there is room.
func (q *Queue) IsOpen(size int64) bool { return q.waiters.Len() == 0 && size <= q.root.room() }

// MayAttempt reports whether a newcomer may go to the source at once. If not, it must be added, and Next decides.
func (q *Queue) MayAttempt(r Request) bool {
	b := &q.root
	return r.Try || r.Size <= b.room() && b.drain.head == nil && !q.serving && (!q.retries.any() || b.order.byKey[r] == nil)
}

// Add parks an entry that has its Request, ID and Since.
func (q *Queue) Add(e *Entry) {
	q.lastTicket++
	e.Ticket = q.lastTicket
	if e.Try {
		q.tries.Join(&e.arrival, e)
		return
	}
	q.waiters.Join(&e.arrival, e)
	q.waitingBytes += e.Size
	if q.young == nil {
		q.young = &e.arrival
	}
	q.root.order.add(e)
}

// Remove takes out an entry that was answered.
func (q *Queue) Remove(e *Entry, now time.Time) {
	if q.young == &e.arrival {
		q.young = e.arrival.Next()
	}
	e.arrival.Leave()
	if e.Try {
		return
	}
	q.waitingBytes -= e.Size
	q.root.order.remove(e)
	if q.root.drain.head == e {
		q.headLeft(&q.root, now)
	}
	if q.waiters.Len() == 0 {
		q.serving = false
	}
}

// Next gives an entry to attempt, or nil. The caller must Remove it, or say that it Failed. Call Next until it gives nil
// after every change to the queue or the supply, and at the Deadline.
func (q *Queue) Next(supply Supply, now time.Time) *Entry {
	q.retries.observe(supply)
	if q.waiters.Len() > 0 {
		q.age(now)
		q.judgeDrain(&q.root, now)
		q.retries.retrySome(&q.root.order, now)
		next := q.choose(&q.root, now)
		q.serving = next != nil
		if next != nil {
			return next
		}
	}
	if try := q.tries.Oldest(); try != nil && try.Value.triedAt != q.retries.version+1 {
		return try.Value
	}
	return nil
}

func (q *Queue) age(now time.Time) {
	for q.young != nil && now.Sub(q.young.Value.Since) >= q.passAfter {
		e := q.young.Value
		e.overdue = true
		e.bucket.refresh()
		q.young = q.young.Next()
	}
}

// choose gives the first waiter that fits and that no drain holds back. If there is none, it settles whom to drain for.
func (q *Queue) choose(b *Budget, now time.Time) *Entry {
	room := b.room()
	fitting := b.order.find(func(s *smallest) bool { return s.untried <= room })
	head := q.firstHopeful(b, now)
	if fitting != nil && (head == nil || !head.Before(fitting)) {
		fitting.first().passed = false
		return fitting.first()
	}
	if head != nil {
		b.madeWay(head.first(), now)
	}
	if head == nil || !b.drain.restEnds.IsZero() {
		b.drainFor(nil, nil, now)
		if fitting == nil {
			return nil
		}
		fitting.first().passed = false
		return fitting.first()
	}
	b.drainFor(head.first(), &q.retries.supply, now)
	lane := min(room, b.lane(head.first()))
	passer := b.order.find(func(s *smallest) bool { return s.untried <= lane || s.overdue <= room })
	if passer == nil {
		return nil
	}
	passer.first().passed = passer.first().Size <= lane
	return passer.first()
}

// firstHopeful gives the first bucket for which a drain could work, or nil.
func (q *Queue) firstHopeful(b *Budget, now time.Time) *bucket {
	for {
		head := b.withinReach()
		switch {
		case head == nil || !head.refusal.stands():
			return head
		case q.retries.isDue(head, now):
			head.retry()
		case b.mayHelp(head.first(), head.refusal.obstacle, &q.retries.supply):
			return head
		case head.first() == b.drain.head:
			q.failDrain(b, now) // nothing is left to drain, so the window need not run out
		default:
			head.refusal.hopeless = true
			head.refresh()
		}
	}
}

// Failed records what an entry that was attempted waits for, and the supply just after that.
func (q *Queue) Failed(e *Entry, obstacle Obstacle, supply Supply, now time.Time) {
	q.retries.observe(supply)
	if e.Try {
		e.triedAt = q.retries.version + 1
		return
	}
	q.retries.add(e.bucket, obstacle, now)
	e.bucket.refresh()
}

// Deadline gives the time at which Next may have an entry though nothing else has changed, or the zero time.
func (q *Queue) Deadline() time.Time {
	if q.waiters.Len() == 0 {
		return time.Time{}
	}
	at := Earliest(q.root.drain.deadline(), q.retries.deadline())
	if q.root.drain.head != nil && q.young != nil && q.passAfter != Never {
		at = Earliest(at, q.young.Value.Since.Add(q.passAfter))
	}
	return at
}
