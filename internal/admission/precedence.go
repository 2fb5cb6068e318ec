package admission

import "time"

// This file lets a claim that has begun go before those that have not.
//
// Safety alone does not. A large job that holds 8 of 64 and needs 52 more is unsafe beside any other job, and small ones that overlap
// would keep it waiting for ever. So while a claim that holds memory lacks room in a budget, no other claim begins with that budget's
// room, whichever share it is in.
//
// The waiter may be behind a job that has stalled, and then everybody would be. So once no claim has ended for some time, latecomers
// begin again, for as long as the waiter could not be served without them either.

const precedencePatience = 5 * time.Second

// precedence is one budget's state under that rule.
type precedence struct {
	holdsBack bool
	since     time.Time // that it has held back with no claim ending, or zero

	lateFrom uint64 // claims that have begun at this ticket or later are latecomers; 0 if there are none
	late     Amount // what they hold
}

func (p *precedence) claimEnded() { p.since = time.Time{} }

// account comes before the claim's own state follows a change.
func (p *precedence) account(c *claim, change Amount) {
	if p.lateFrom != 0 && (c.begunAt >= p.lateFrom || !c.holds && change.Bytes > 0) {
		p.late = p.late.plus(change).atLeast(Amount{})
	}
}

func (p *precedence) deadline() time.Time {
	if p.since.IsZero() {
		return time.Time{}
	}
	return p.since.Add(precedencePatience)
}

// whileBegunWait bounds the first request of a claim inside b.
func (b *Budget) whileBegunWait() int64 {
	if b.interior.precedence.holdsBack {
		return 0
	}
	return unbounded
}

// judgePrecedence decides whether b holds back the claims that have not begun.
func (q *Queue) judgePrecedence(b *Budget, now time.Time) {
	p := &b.interior.precedence
	if !b.interior.order.summary().begun && !b.interior.shares.summary().begun {
		*p = precedence{}
		return
	}
	p.holdsBack = p.lateFrom == 0
	if waiter := b.firstInside(isBegun); !p.holdsBack && waiter != nil {
		p.holdsBack = !waiter.setback.stands() && view{queue: q, at: b, extra: p.late}.allows(waiter.first().Request)
	}
	switch {
	case !p.holdsBack:
		p.since = time.Time{}
	case p.since.IsZero():
		p.since = now
	case !now.Before(p.deadline()):
		q.lastTicket++
		*p = precedence{lateFrom: q.lastTicket}
	}
}
