package admission

import (
	"iter"
	"time"

	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/treap"
)

// Config describes a queue.
type Config struct {
	Limit int64
	// Page is the unit in which a source with pages holds memory, or 0. Grain is that, or else the size of its usual chunk.
	Page, Grain int64
	// Unit is the size of every block of a pool, which has no shares or claims; or 0.
	Unit int64
}

// Queue holds the entries of one actor.
type Queue struct {
	root              *Budget
	page, grain, unit int64 // as in Config, but page is 1 for none

	// exceptions counts what keeps a newcomer from going by the root's room alone: waiters, refused tries and limits that are being
	// lowered.
	exceptions  int
	lastTicket  uint64
	lastServed  time.Time
	reorderings uint64 // breaks ties among waiting shares

	waiters, tries line.Line[*Entry] // in the order of their arrival
	spareEntries   int
	serving        bool   // Next has named a waiter, and has yet to say that there is no other
	epoch          uint32 // rises whenever the blocks that are live become a cohort; see lasting.go
	retries        retries

	begunClaims   line.Line[*Budget]
	largestClaim  int64   // no claim that holds memory has needed more, with what it held
	largestBegun  int64   // none of begunClaims has higher Needs
	spareBytes    int64   // lent by IfSpare outside claims
	inRootsClaims int64   // the bytes in the claims directly in the root
	isolated      *Budget // see isolate

	chores    line.Line[*Budget]
	deadlines treap.Schedule[*Budget]
	refusals  int        // the budgets that remember a refused try
	shortages []shortage // of the budget whose caches are being asked
}

// NewQueue makes an empty queue around a root, whose memory the caller owns.
func NewQueue(root *Budget, config Config) *Queue {
	root.limit, root.interior = both(config.Limit), new(interior)
	root.given, root.pressure = config.Limit, &root.interior.pressure
	root.pressure.room = Room{Limit: unbounded, Credit: unbounded, Ceiling: unbounded, Spare: unbounded}
	return &Queue{root: root, page: max(config.Page, 1), grain: config.Grain, unit: config.Unit}
}

// Demand sums up the entries.
type Demand struct {
	Waiters, Tries    int
	Bytes             int64     // that the waiters ask for
	Smallest, Largest int64     // among the root's own
	Priority          int       // of the first of the root's own, in the order of service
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
		all := order.summary()
		d.Smallest, d.Largest, d.Priority = all.smallest, all.largest.Bytes, order.first().rank.priority
	}
	return d
}

// Len counts the waiters and the tries.
func (q *Queue) Len() int { return q.waiters.Len() + q.tries.Len() }

// IsQuiet reports that Next would do nothing.
func (q *Queue) IsQuiet() bool { return q.Len()|q.chores.Len() == 0 && q.deadlines.IsEmpty() }

// NextTicket gives the ticket that a newcomer would get.
func (q *Queue) NextTicket() uint64 { return q.lastTicket + 1 }

// Waiters yields the entries that are no tries, oldest first. The one just yielded may be removed.
func (q *Queue) Waiters() iter.Seq[*Entry] { return q.waiters.All() }

// IsOpen is the quick part of MayAttempt, for a request of the root's own. It reports that there is nothing to consider but room, and that
// there is room. The source must leave so much for the Mins and the claims, which may be more than they need.
func (q *Queue) IsOpen(size int64) (leave int64, open bool) {
	root := q.root
	room := root.limit.Bytes - root.used.Bytes
	if leave = root.unusedMins.larger() + q.largestClaim; leave > 0 {
		room = min(root.limit.Bytes, root.pressure.room.Credit) - root.used.larger() - leave
	}
	return leave, q.exceptions == 0 && size <= room
}

// MayAttempt reports whether a request may try to allocate now, without joining the queue. It is asked for each new request, and
// again for a try that was parked during a reclaim. A request that may wait must otherwise be added, and Next decides.
func (q *Queue) MayAttempt(r Request) bool {
	v, member := q.view(), r.Budget.member()
	switch {
	case q.waiters.Len() > 0 && !r.Try && q.isBehindOthers(r):
		return false
	case r.Spare && (q.serving || r.Size > v.passage(member, q.spare)):
		return false
	case r.beginsAClaim() && q.waiters.Len() > 0 && r.drainSize() > v.passage(member, (*Budget).whileBegunWait):
		return false
	case !r.HasBegun() && r.laneSize() > v.passage(member, (*Budget).whileLowering):
		return false
	}
	return v.allows(r)
}

// Waiting counts the waiters of b's share: its own, and those of its claims.
func (b *Budget) Waiting() int { return b.member().interior.arrivals.Len() }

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
	q.countEntry(e, +1)
	e.Budget.entries.Join(&e.inBudget, e)
	if e.Try {
		q.tries.Join(&e.arrival, e)
		return
	}
	q.waiters.Join(&e.arrival, e)
	member := e.Budget.member().interior
	member.arrivals.Join(&e.inMember, e)
	member.order.add(q, e)
	q.touch(e.Budget)
}

func (q *Queue) countEntry(e *Entry, change int) {
	if e.Spare {
		q.spareEntries += change
	}
	if e.Try {
		return
	}
	q.exceptions += change
	for b := e.Budget; b != nil; b = b.parent {
		b.waiters += change
		b.waitingBytes += e.Size * int64(change)
		if b.waiters == 0 && !b.IsClaim() {
			b.interior.precedence, b.interior.jam.since = precedence{}, time.Time{}
		}
	}
	if e.Budget.IsClaim() && !e.Passive && !e.Spare {
		e.Budget.claim.blocked += change
		e.Budget.noteBlocked()
	}
}

// Change gives an entry that waits another request of the same budget. Equal ones must change oldest first.
func (q *Queue) Change(e *Entry, r Request) {
	if e.Try || r == e.Request {
		e.Request = r
		return
	}
	order := &e.Budget.member().interior.order
	order.remove(e)
	for b := e.Budget; b != nil; b = b.parent {
		b.waitingBytes += r.Size - e.Size
	}
	e.Request = r
	order.add(q, e)
	q.touch(e.Budget)
}

// Remove takes out an entry that was answered.
func (q *Queue) Remove(e *Entry, now time.Time) {
	e.arrival.Leave()
	e.inBudget.Leave()
	if e.Try {
		q.countEntry(e, -1)
		return
	}
	if e.served {
		q.lastServed = e.Since
	}
	e.inMember.Leave()
	member := e.Budget.member().interior
	member.order.remove(e)
	q.countEntry(e, -1)
	if member.arrivals.Len() == 0 {
		member.crowd.most, member.crowd.growsAt = 0, time.Time{}
	}
	if e.drainedIn != nil {
		q.headLeft(e.drainedIn, now)
	}
	q.forgetWaiter(e)
	q.touch(e.Budget)
	if e.Budget.IsClaim() && e.Budget.pressure != nil {
		q.addChore(e.Budget)
	}
	if q.waiters.Len() == 0 {
		q.serving = false
		q.reorder(q.root)
	}
}

// Next gives an entry and its verdict, or nil. The caller must Remove it, or say that its attempt Failed. Call Next until it
// gives nil, and then DoChores, after every change to the queue or the supply.
func (q *Queue) Next(supply Supply, now time.Time) (*Entry, Verdict) {
	q.Observe(supply)
	q.wakeDue(now)
	if q.waiters.Len() > 0 {
		next := q.choose(now)
		q.serving = next.entry != nil
		if q.serving {
			return next.entry, next.verdict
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
	q.Observe(supply)
	if e.Try {
		e.triedAt, e.isSlow = q.retries.version+1, obstacle == AwaitsDriver
		return
	}
	q.retries.add(e.bucket, obstacle, now)
	e.bucket.refresh()
}
