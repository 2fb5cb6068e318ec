package admission

import (
	"cmp"
	"time"

	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/treap"
)

// This file looks after single budgets: it asks their caches, and keeps their deadlines. A budget gets a chore when something in it has
// changed or its deadline has come, so one in which nothing happens costs no time.

// A chore is a budget's place among those that must be looked after, now or later.
type chore struct {
	budget *Budget
	inLine line.Entry[*Budget]

	at     time.Time // zero while it has no deadline
	number uint64
	node   treap.Node[*chore]
}

// Before implements treap.Item.
func (c *chore) Before(other *chore) bool {
	return cmp.Or(c.at.Compare(other.at), cmp.Compare(c.number, other.number)) < 0
}

// Summarize implements treap.Item.
func (*chore) Summarize(_, _ *chore) bool { return false }

func (q *Queue) addChore(b *Budget) {
	if b.chore.inLine.Line() == nil && b.Phase != Closed {
		q.chores.Join(&b.chore.inLine, b)
	}
}

func (q *Queue) dropChore(b *Budget) {
	b.chore.inLine.Leave()
	q.setDeadline(b, time.Time{})
}

func (q *Queue) setDeadline(b *Budget, at time.Time) {
	c := &b.chore
	if at.Equal(c.at) {
		return
	}
	if !c.at.IsZero() {
		q.deadlines.Remove(&c.node)
	}
	q.reorderings++
	c.budget, c.at, c.number = b, at, q.reorderings
	if !at.IsZero() {
		q.deadlines.Insert(&c.node, c)
	}
}

// wakeDue touches the budgets whose deadline has come.
func (q *Queue) wakeDue(now time.Time) {
	const mostAtOnce = 1024
	for range mostAtOnce {
		next := q.deadlines.First()
		if next == nil || next.at.After(now) {
			return
		}
		b := next.budget
		q.setDeadline(b, time.Time{})
		if b.pressure != nil && !now.Before(b.pressure.refusedEnds) && !b.pressure.refusedEnds.IsZero() {
			q.setRefused(b, Request{})
		}
		q.touch(b)
		q.addChore(b)
	}
}

// DoChores follows a Next that gave nil. It calls lacks with each share, or the root, whose Lacking may have changed. It gives the time
// by which Next must be called again though nothing else has changed, or the zero time.
func (q *Queue) DoChores(now time.Time, lacks func(*Budget)) time.Time {
	if q.waiters.Len() > 0 {
		q.addChore(q.root)
	}
	for left := q.chores.Len(); left > 0; left-- {
		b := q.chores.Oldest().Value
		b.chore.inLine.Leave()
		var deadline time.Time
		if b.pressure != nil {
			deadline = q.press(b, now)
		}
		if b.IsClaim() {
			deadline = Earliest(deadline, q.watchForecast(b, now))
		} else {
			lacks(b)
			deadline = Earliest(deadline, b.waitingDeadline())
		}
		q.setDeadline(b, deadline)
	}
	if q.chores.Len() > 0 {
		return now
	}
	deadline := q.retries.deadline()
	if next := q.deadlines.First(); next != nil {
		deadline = Earliest(deadline, next.at)
	}
	return deadline
}

func (b *Budget) waitingDeadline() time.Time {
	if b.waiters == 0 {
		return time.Time{}
	}
	h := b.interior
	return Earliest(Earliest(h.drain.deadline(), h.crowd.growsAt), Earliest(h.precedence.deadline(), h.jam.deadline))
}
