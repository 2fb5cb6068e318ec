package admission

import "time"

// unbounded is more than any limit, and can still be added to.
const unbounded = 1 << 60

// passage gives the largest request in b that passes a bound of each budget around it. Only what it borrows from one counts.
func (b *Budget) passage(bound func(*Budget) int64) int64 {
	own := max(bound(b), 0)
	if b.parent == nil {
		return own
	}
	return min(own, b.unusedMin()+b.parent.passage(bound))
}

// whileLowering bounds what is lent in a budget whose limit is being lowered. Its own Min is still there.
func (b *Budget) whileLowering() int64 {
	if b.interior.shortage.lowering {
		return b.unusedMin()
	}
	return unbounded
}

// A gate is what the requests of one member must pass.
type gate struct {
	view
	member    *Budget
	unclaimed int64 // what the limits and the claims leave
	open      int64 // what a limit that is being lowered leaves
	lane      int64 // what passes the drains
}

func (q *Queue) gate(member *Budget) gate {
	v := q.view()
	return gate{v, member, v.unclaimed(member), member.passage((*Budget).whileLowering), unbounded}
}

func (g *gate) passes(s *summary) bool {
	lane := min(g.lane, g.open)
	openers := lane
	if g.member.interior.crowd.isFull() {
		openers = min(lane, g.unclaimed)
	}
	return s.ready[unclaimed].size <= min(g.unclaimed, lane) ||
		g.passesClaim(s.ready[holding], unbounded, true) ||
		g.passesClaim(s.ready[opening], openers, false)
}

func (g *gate) passesClaim(d demand, most int64, holds bool) bool {
	return max(d.size, d.need) <= most && g.isSafe(g.member, d, holds)
}

// A chooser names the waiter that is served next.
type chooser struct {
	queue   *Queue
	members []*Budget // the budgets in whose order somebody waits, as of the last choice
}

// choose gives the first waiter that fits and that no drain holds back. If there is none, it settles whom to drain for.
func (c *chooser) choose(now time.Time) (*Entry, Verdict) {
	q := c.queue
	if e, decided := c.amongEquals(); decided {
		return e, Attempt
	}
	c.members = q.root.appendMembers(c.members[:0])
	q.root.eachWithWaiters(func(b *Budget) {
		q.drains.judge(b, now)
		b.interior.drain.candidate = nil
	})
	q.retries.retrySome(c.members, now)
	for _, member := range c.members {
		member.interior.crowd.loosen(now)
		ceiling := member.Ceiling()
		if doomed := member.interior.order.find(func(s *summary) bool { return s.largest > ceiling }); doomed != nil {
			return doomed.first(), TooLarge
		}
		if e := c.inMember(member, now); e != nil {
			return e, Attempt
		}
	}
	q.root.eachWithWaiters(func(b *Budget) { q.drains.followCandidate(b, now) })
	for _, member := range c.members {
		member.interior.crowd.tighten(now)
	}
	q.Shortages.find()
	if e, verdict := q.claims.unstick(now); e != nil {
		e.passed = 0
		return e, verdict
	}
	return c.amongSpare(), Attempt
}

// amongEquals is choose for a pool whose waiters all ask for one block, in the same way. No request is smaller, so none could
// pass, and there is no need for a drain.
func (c *chooser) amongEquals() (_ *Entry, decided bool) {
	q := c.queue
	interior := q.root.interior
	if q.unit == 0 || len(interior.order.byKey) != 1 || interior.drain.head != nil || !interior.drain.restEnds.IsZero() || q.retries.any() {
		return nil, false
	}
	e := interior.order.tree.Root().first()
	switch {
	case e.Size != q.unit || e.Spare:
		return nil, false
	case e.Size > q.root.limit-q.root.used:
		return nil, true
	}
	e.passed = 0
	return e, true
}

// eachWithWaiters visits b, and the shares inside it that have a waiter inside.
func (b *Budget) eachWithWaiters(visit func(*Budget)) {
	visit(b)
	for _, share := range b.interior.waitingShares {
		share.eachWithWaiters(visit)
	}
}

func (c *chooser) inMember(member *Budget, now time.Time) *Entry {
	g, order := c.queue.gate(member), &member.interior.order
	head := c.firstHopeful(&g, now)
	g.lane = member.passage((*Budget).lane)
	next := order.find(g.passes)
	if head != nil && (next == nil || head.Before(next)) && c.nominate(&g, head, now) {
		g.lane = member.passage((*Budget).lane)
		next = order.find(g.passes)
	}
	if next == nil {
		return nil
	}
	e := next.first()
	e.passed = 0
	for b := member; b != nil && e.class() != holding && e.drainSize() <= g.lane; b = b.parent {
		if b.interior.drain.candidate != nil && e.Budget.borrowedAt(b, e.Size) > 0 {
			e.passed |= 1 << b.depth
		}
	}
	return e
}

// nominate makes a bucket the head of the drain that it needs, unless that rests or is for an earlier one.
func (c *chooser) nominate(g *gate, head *bucket, now time.Time) bool {
	e := head.first()
	if !head.refusal.stands() && g.allows(e.Request) {
		return false // it is only held back itself
	}
	e.madeWay(now)
	d := &g.drainPlace(e).interior.drain
	if d.candidate != nil || !d.restEnds.IsZero() {
		return false
	}
	d.candidate = e
	return true
}

// firstHopeful gives the first bucket for which a drain could work, or nil.
func (c *chooser) firstHopeful(g *gate, now time.Time) *bucket {
	q := c.queue
	for {
		var head *bucket
		for class := range holding + 1 {
			found := g.member.withinReach(class)
			// The request of a holder that is only unsafe holds up nobody.
			if found == nil || class == holding && !found.refusal.stands() && found.first().Size <= g.room(g.member, 0) {
				continue
			}
			if head == nil || found.Before(head) {
				head = found
			}
		}
		switch {
		case head == nil || !head.refusal.stands():
			return head
		case q.retries.isDue(head, now):
			head.retry()
		case q.root.mayHelp(head.first(), head.refusal.obstacle, &q.retries.supply):
			return head
		case head.first() == q.root.interior.drain.head:
			q.drains.fail(q.root, now) // nothing is left to drain, so the window need not run out
		default:
			head.refusal.hopeless = true
			head.refresh()
		}
	}
}

func (c *chooser) amongSpare() *Entry {
	for _, member := range c.members {
		order := &member.interior.order
		if ready := &order.tree.Root().all.ready; ready[spareUnclaimed].size == nothing && ready[spareClaimed].size == nothing {
			continue
		}
		g, spare := c.queue.gate(member), c.queue.Shortages.spare(member)
		found := order.find(func(s *summary) bool {
			claimed := s.ready[spareClaimed]
			return s.ready[spareUnclaimed].size <= min(g.unclaimed, spare) || claimed.size <= spare && g.isSafe(member, claimed, false)
		})
		if found != nil {
			return found.first()
		}
	}
	return nil
}
