package admission

import (
	"cmp"
	"time"
)

// This file is the last resort, for when every claim that holds memory in a budget waits.
//
// That cannot happen to jobs that waste as they were forecast to. But two that have begun may both turn wasteful later. Then the one
// nearest its end gets what room there is. If none can use that room, the one that has most overrun its forecast is failed, after a
// time in which another of a job's goroutines, or a holder outside these claims, may yet free.

const jammedAlone, jammedBesideOthers = time.Second, 5 * time.Second

// jam counts the claims inside a budget, at any depth.
type jam struct {
	holders, blocked int
	since, deadline  time.Time // since is zero while any can move
}

// eachBlocked calls visit with each claim inside b that holds memory and waits, but for those that a share inside b keeps out.
func (b *Budget) eachBlocked(visit func(claim *Budget)) {
	for claim := range b.interior.crowd.blocked.All() {
		visit(claim)
	}
	b.interior.shares.tree.Root().walk(isBegun, func(share *Budget) bool {
		share.eachBlocked(visit)
		return true
	})
}

// unjam runs once no waiter inside b can be served. staysAwake says that one could be, if the budgets around b had room.
func (q *Queue) unjam(b *Budget, now time.Time) (_ choice, staysAwake bool) {
	j, supply := &b.interior.jam, &q.retries.supply
	since := j.since
	j.since, j.deadline = time.Time{}, time.Time{}
	if j.holders == 0 || j.blocked < j.holders || b.returning > 0 {
		return choice{}, false
	}
	q.updateBanks() // for the forecasts that overrun reads
	var nearest, culprit *Entry
	var claims int
	var held int64
	mayMove := false
	b.eachBlocked(func(claim *Budget) {
		claims, held = claims+1, held+claim.used.Bytes
		for bucket := range claim.claim.buckets.All() {
			e, d := bucket.first(), bucket.own.ready[holding]
			d.need.Footprint, d.frugal = 0, 0 // only its bytes must be safe
			switch {
			case e.Passive || e.Spare:
				continue
			case !bucket.own.begun || b.parent != nil && (bucket.setback.stands() || q.within(b).allows(e.Request)):
				mayMove = true // what it waits for is not in this budget
			case bucket.setback.stands() || !q.within(b).isSafe(claim.parent, d, true):
			case !q.view().isSafe(claim.parent, d, true):
				staysAwake = true
			case nearest == nil || claim.remaining() < nearest.Budget.remaining():
				nearest = e
			}
			if culprit == nil || cmp.Or(cmp.Compare(q.overrun(e), q.overrun(culprit)), cmp.Compare(claim.claim.age, culprit.Budget.claim.age)) > 0 {
				culprit = e
			}
		}
	})
	switch hasOthers := b.used.Bytes > held || b.limit.Bytes < b.given; {
	case mayMove || culprit == nil:
		return choice{}, false
	case nearest != nil:
		nearest.passed, nearest.unjams = 0, true
		return choice{entry: nearest}, false
	case staysAwake || supply.Busy > 0 || supply.Reclaiming || claims == 1 && hasOthers && q.fitsAlone(culprit):
		return choice{}, staysAwake
	case hasOthers:
		j.since = Earliest(since, now)
		j.deadline = j.since.Add(jammedBesideOthers)
	default:
		j.since = Earliest(since, now)
		j.deadline = j.since.Add(jammedAlone)
	}
	if now.Before(j.deadline) {
		return choice{}, false
	}
	return choice{culprit, Deadlocked}, false
}

// fitsAlone reports whether a claim could have a request if all others freed what they hold. Then it may wait for them.
func (q *Queue) fitsAlone(e *Entry) bool {
	return e.Budget.footprint+q.leastCost(e.Request) <= e.Budget.FootprintCeiling()
}
