package admission

import "time"

// This file is the last resort, for when every claim that holds memory in a budget waits.
//
// That cannot happen to jobs that waste as they were forecast to. But one that has begun may turn wasteful later, and overrun its
// forecast. Then the claim nearest its end gets what room there is, though that is not safe. If none can use that room, the claim that
// has most overrun its forecast is failed, after a time in which another of a job's goroutines, or a holder outside these claims, may
// yet free.
//
// The claims that keep to their forecasts must still be able to finish once the others have failed. So while any claim has overrun,
// only one of those that have not is given room: the one that needs least, which the banker would let finish first.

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
	stuck, mayMove := q.surveyJam(b)
	if mayMove || stuck.culprit == nil {
		return choice{}, false
	}
	nearest, staysAwake := q.nearestItsEnd(b, &stuck)
	if nearest != nil {
		nearest.passed, nearest.unjams = 0, true
		nearest.bucket.retry()
		return choice{entry: nearest}, false
	}

	hasOthers, patience := b.used.Bytes > stuck.held || b.limit.Bytes < b.given, jammedAlone
	if staysAwake || supply.Busy > 0 || supply.Reclaiming || stuck.claims == 1 && hasOthers && q.fitsAlone(stuck.culprit) {
		return choice{}, staysAwake
	}
	if hasOthers {
		patience = jammedBesideOthers
	}
	j.since = Earliest(since, now)
	j.deadline = j.since.Add(patience)
	if now.Before(j.deadline) {
		return choice{}, false
	}
	return choice{stuck.culprit, Deadlocked}, false
}

// A survey describes the claims of a jam.
type survey struct {
	claims  int
	held    int64    // their bytes
	waiters []*Entry // the first of each of their buckets, but for those that a job can go on without
	culprit *Entry   // of the claim that has most overrun its forecast, or else of the youngest
	modest  *Budget  // the claim that needs least, of those that keep to their forecasts
}

// surveyJam also reports whether some claim inside b waits for what is not in b, and so may move.
func (q *Queue) surveyJam(b *Budget) (s survey, mayMove bool) {
	q.updateBanks() // for what the others have counted on
	var mostOverrun int64
	b.eachBlocked(func(claim *Budget) {
		s.claims, s.held = s.claims+1, s.held+claim.used.Bytes
		for bucket := range claim.claim.buckets.All() {
			e := bucket.first()
			if e.Passive || e.Spare {
				continue
			}
			s.waiters = append(s.waiters, e)
			if !bucket.own.begun || b.parent != nil && (bucket.setback.stands() || q.within(b).allows(e.Request)) {
				mayMove = true
			}
			overrun := q.overrun(e)
			if s.culprit == nil || overrun > mostOverrun || overrun == mostOverrun && claim.claim.age > s.culprit.Budget.claim.age {
				s.culprit, mostOverrun = e, overrun
			}
			if overrun <= 0 && (s.modest == nil || claim.party.Before(&s.modest.party)) {
				s.modest = claim
			}
		}
	})
	return s, mayMove
}

// nearestItsEnd gives the waiter that is to have what room there is in b, or nil. Only its bytes must be safe.
func (q *Queue) nearestItsEnd(b *Budget, stuck *survey) (nearest *Entry, staysAwake bool) {
	anyOverran := q.overrun(stuck.culprit) > 0
	for _, e := range stuck.waiters {
		claim, d := e.Budget, q.demandOf(e.Request)
		d.need.Footprint, d.frugal = 0, 0
		switch {
		case anyOverran && claim != stuck.modest && q.overrun(e) <= 0:
		case e.wasRefusedAllRoom() || !q.within(b).isSafe(claim.parent, d, true):
		case !q.view().isSafe(claim.parent, d, true):
			staysAwake = true
		case !anyOverran && claim == stuck.modest:
			return e, false
		case nearest == nil || claim.remaining() < nearest.Budget.remaining():
			nearest = e
		}
	}
	return nearest, staysAwake
}

// wasRefusedAllRoom reports whether the source would refuse a waiter again if it might take all the room. An ordinary attempt does not
// tell, since its Allowance lets it cost only what is safe.
func (e *Entry) wasRefusedAllRoom() bool {
	setback := &e.bucket.setback
	return setback.stands() && (e.unjams || setback.obstacle != AwaitsFree)
}

// fitsAlone reports whether a claim could have a request if all others freed what they hold. Then it may wait for them.
func (q *Queue) fitsAlone(e *Entry) bool {
	return e.Budget.footprint+q.leastCost(e.Request) <= e.Budget.FootprintCeiling()
}
