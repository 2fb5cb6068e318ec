package admission

import "time"

// This file looks after single budgets: it asks their caches, and keeps their deadlines. A budget gets a chore when something in it has
// changed or its deadline has come, so one in which nothing happens costs no time.

func (q *Queue) addChore(b *Budget) {
	if b.chore.Line() == nil && b.Phase != Closed {
		q.chores.Join(&b.chore, b)
	}
}

func (q *Queue) dropChore(b *Budget) {
	b.chore.Leave()
	q.setDeadline(b, time.Time{})
}

func (q *Queue) setDeadline(b *Budget, at time.Time) { q.deadlines.Set(&b.deadline, b, at) }

// wakeDue touches the budgets whose deadline has come.
func (q *Queue) wakeDue(now time.Time) {
	const mostAtOnce = 1024
	for range mostAtOnce {
		b, at := q.deadlines.First()
		if b == nil || at.After(now) {
			return
		}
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
		b.chore.Leave()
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
	_, next := q.deadlines.First()
	return Earliest(next, q.retries.deadline())
}

func (b *Budget) waitingDeadline() time.Time {
	if b.waiters == 0 {
		return time.Time{}
	}
	h := b.interior
	return Earliest(Earliest(h.drain.deadline(), h.crowd.growsAt), Earliest(h.precedence.deadline(), h.jam.deadline))
}
