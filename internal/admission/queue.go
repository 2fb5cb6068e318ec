// Package admission decides which waiting request is served next. It is a plain state machine: it is told the time and
// the supply of memory, names a request to attempt, and gives the deadline by which it must be asked again.
package admission

import (
	"cmp"
	"fmt"
	"time"

	"github.com/allot/allot/internal/line"
)

// Entry is a request that waits. Its holder owns the memory.
type Entry struct {
	ID        uint32 // the holder's own
	Size      int
	Alignment int
	Try       bool // it may wait only for a reclaim
	Since     time.Time

	inLine   line.Entry[*Entry]
	position int // one more than its index among the passers; 0 until it has aged
	failure  failure
}

// Waiting reports whether the entry is in a queue.
func (e *Entry) Waiting() bool { return e.inLine.Line() != nil }

// Queue holds the entries of one actor. They are served oldest first, but one that has waited for Grace may pass.
type Queue struct {
	Grace time.Duration // 0 if all are of one size, so that none could pass

	waiters, tries line.Line[*Entry]
	young          *line.Entry[*Entry] // the oldest waiter that may not pass yet
	passers        passers

	// The search among the passers goes on from one Next to the other, until the supply changes.
	searchedWith Supply
	searchFrom   int
	largestToTry int
}

// Waiters counts the entries that wait for room.
func (q *Queue) Waiters() int { return q.waiters.Len() }

// Tries counts the entries that wait only for a reclaim.
func (q *Queue) Tries() int { return q.tries.Len() }

// Oldest gives the oldest waiter, or else the oldest try, or nil.
func (q *Queue) Oldest() *Entry {
	if first := cmp.Or(q.waiters.Oldest(), q.tries.Oldest()); first != nil {
		return first.Value
	}
	return nil
}

// HoldsNewcomers reports whether a request that may wait must join the queue before its first attempt.
func (q *Queue) HoldsNewcomers() bool { return q.Grace > 0 && q.waiters.Len() > 0 }

// Add parks an entry.
func (q *Queue) Add(e *Entry) {
	if e.Try {
		q.tries.Join(&e.inLine, e)
		return
	}
	q.waiters.Join(&e.inLine, e)
	if q.young == nil {
		q.young = &e.inLine
	}
}

// Remove takes out an entry that was answered.
func (q *Queue) Remove(e *Entry) {
	if q.young == &e.inLine {
		q.young = e.inLine.Next()
	}
	if e.position > 0 {
		q.passers.set(e.position-1, nil)
	}
	e.inLine.Leave()
	q.searchedWith = Supply{Room: -1}
}

// Next gives an entry to attempt, or nil. The caller must Remove it, or say that it Failed.
func (q *Queue) Next(supply Supply, now time.Time) *Entry {
	if head := q.waiters.Oldest(); head != nil && !head.Value.failure.stands(supply, now) {
		return head.Value
	}
	if passer := q.nextPasser(supply, now); passer != nil {
		return passer
	}
	if try := q.tries.Oldest(); try != nil && !try.Value.failure.stands(supply, now) {
		return try.Value
	}
	return nil
}

func (q *Queue) nextPasser(supply Supply, now time.Time) *Entry {
	if q.Grace == 0 {
		return nil
	}
	for ; q.young != nil && now.Sub(q.young.Value.Since) >= q.Grace; q.young = q.young.Next() {
		q.passers.add(q.young.Value)
		q.searchedWith = Supply{Room: -1}
	}
	if supply != q.searchedWith {
		q.searchedWith, q.searchFrom, q.largestToTry = supply, 0, supply.Room
	}
	for {
		at := q.passers.find(q.searchFrom, q.largestToTry)
		if at < 0 {
			return nil
		}
		e := q.passers.entries[at]
		if !e.failure.stands(supply, now) {
			return e
		}
		q.searchFrom = at + 1
		if e.Alignment == 1 {
			q.largestToTry = e.Size - 1 // what a plain request did not get, no larger one will
		}
	}
}

// Failed records what an entry that was attempted waits for.
func (q *Queue) Failed(e *Entry, obstacle Obstacle, supply Supply, now time.Time) {
	e.failure = failedWith(obstacle, supply, now)
}

// Deadline gives the time at which Next may have an entry though nothing else has changed, or the zero time.
func (q *Queue) Deadline() (at time.Time) {
	if head := q.waiters.Oldest(); head != nil {
		at = head.Value.failure.retryAt
	}
	if q.Grace > 0 && q.young != nil && q.waiters.Len() > 1 {
		at = Earliest(at, q.young.Value.Since.Add(q.Grace))
	}
	return at
}

// Check reports the first invariant that does not hold. It reads everything, so it is for tests.
func (q *Queue) Check() error {
	aged := true
	for e := range q.waiters.All() {
		aged = aged && &e.inLine != q.young
		if passes := e.position > 0 && q.passers.entries[e.position-1] == e; passes != aged {
			return fmt.Errorf("entry %d has aged: %t, and is among the passers: %t", e.ID, aged, passes)
		}
	}
	return nil
}
