package admission

import (
	"slices"
	"time"
)

// This file names the waiter that is served next.
//
// The chooser goes down the tree of budgets in the order of service. In each it takes the first waiter that passes the gate. On its way
// it meets waiters that do not fit, and the first of those for which a drain could work holds back all behind it.

// A share that may only have a waiter to drain for is looked into this many times for each choice in its parent. Without a bound,
// shares whose waiters all turn out to be beyond help would each be looked into every time.
const mostLooksForAHead = 16

// A choice is an entry and what is to be done with it. The zero choice is none.
type choice struct {
	entry   *Entry
	verdict Verdict
}

// A chooser makes one choice.
type chooser struct {
	*Queue
	now time.Time
}

// choose gives the first waiter that fits and that nothing holds back. If there is none, it settles whom to drain for.
func (q *Queue) choose(now time.Time) choice {
	c := chooser{q, now}
	if e, decided := c.amongEquals(); decided {
		return choice{entry: e}
	}
	q.retries.retrySome(q.root, now)
	q.reorder(q.root)
	if found := c.visit(q.root); found.entry != nil || q.spareEntries == 0 {
		return found
	}
	return choice{entry: c.amongSpare(q.root)}
}

// amongEquals is a quicker choose for a pool whose waiters all ask for one block, in the same way. No request is smaller, so none could
// pass, and there is no need for a drain. It serves futures, messages and requests with options, which lending/handover.go does not.
func (c chooser) amongEquals() (_ *Entry, decided bool) {
	interior := c.root.interior
	if c.unit == 0 || len(interior.order.byKey) != 1 || interior.drain.head != nil || !interior.drain.restEnds.IsZero() || c.retries.any() {
		return nil, false
	}
	e := interior.order.tree.Root().first()
	switch {
	case e.Size != c.unit || e.Spare:
		return nil, false
	case e.Size > c.root.limit.Bytes-c.root.used.Bytes:
		return nil, true
	}
	e.passed = 0
	return e, true
}

// visit chooses among the waiters inside a share or the root. If it finds none, it brings that budget's own state up to date.
func (c chooser) visit(b *Budget) choice {
	h := b.interior
	c.judgeDrain(b, c.now)
	h.drain.candidate = nil
	h.crowd.loosen(c.now)
	c.judgePrecedence(b, c.now)

	var found choice
	if h.shares.tree.Root() == nil {
		found = c.amongOwn(b)
	} else {
		found = c.amongAll(b)
	}
	if found.entry != nil {
		return found
	}

	c.followCandidate(b, c.now)
	h.crowd.tighten(c.now)
	c.findShortage(b)
	found, staysAwake := c.unjam(b, c.now)
	if b.parent != nil && found.entry == nil {
		h.place.own = c.borrowing(b)
		h.place.own.touched = staysAwake
		h.place.node.Update()
		c.addChore(b)
	}
	return found
}

// amongAll chooses among the waiters of a budget and of the shares inside it.
func (c chooser) amongAll(b *Budget) choice {
	g, ceiling, reach, looks := c.view().gate(b), b.ceiling(), b.widestReach(), 0
	mustLook := func(s *summary) bool { return s.touched || !s.largest.fits(ceiling) || g.mayPass(s) }
	mayHaveHead := func(s *summary) bool {
		return looks < mostLooksForAHead && slices.Min(s.drainable[:]) <= reach && b.wantsAHead()
	}
	own := func() choice {
		defer func() { g.lane = g.passage(b, (*Budget).lane) }()
		return c.amongOwn(b)
	}
	return inOrder(b, own, func(s *summary) bool { return mustLook(s) || mayHaveHead(s) }, func(share *Budget) choice {
		defer func() { g.lane = g.passage(b, (*Budget).lane) }()
		looks += oneIf(!mustLook(&share.interior.place.own))
		return c.visit(share)
	})
}

// amongOwn chooses among the waiters of a budget and its claims.
func (c chooser) amongOwn(b *Budget) choice {
	order, ceiling := &b.interior.order, b.ceiling()
	if doomed := order.find(func(s *summary) bool { return !s.largest.fits(ceiling) }); doomed != nil {
		return choice{doomed.first(), TooLarge}
	}
	head := c.firstHopeful(b)
	g := c.view().gate(b)
	next := order.find(g.passes)
	if head != nil && (next == nil || head.Before(next)) && c.nominate(head) {
		g.lane = g.passage(b, (*Budget).lane)
		next = order.find(g.passes)
	}
	if next == nil {
		return choice{}
	}
	e := next.first()
	e.passed, e.unjams = 0, false
	for outer := b; outer != nil && e.class() != holding && e.laneSize() <= g.lane; outer = outer.parent {
		if outer.interior.drain.candidate != nil && e.Budget.borrowedAt(outer, e.Size) > 0 {
			e.passed |= 1 << outer.depth
		}
	}
	return choice{entry: e}
}

// nominate makes a bucket the head of the drain that it needs, unless that rests or is for an earlier one.
func (c chooser) nominate(head *bucket) bool {
	e := head.first()
	if !head.setback.stands() && c.view().allows(e.Request) {
		return false // it is only held back itself
	}
	e.madeWay(c.now)
	d := &c.drainPlace(e).interior.drain
	if !d.wantsAHead() {
		return false
	}
	d.candidate = e
	return true
}

// firstHopeful gives the first of a budget's own buckets for which a drain could work, or nil.
func (c chooser) firstHopeful(b *Budget) *bucket {
	for {
		var head *bucket
		for class := range holding + 1 {
			found := b.withinReach(class)
			// A holder whose request is only unsafe needs no drain. precedence.go keeps new claims from getting in its way.
			if found == nil || class == holding && !found.setback.stands() && found.own.ready[holding].size.fits(c.view().room(b)) {
				continue
			}
			if head == nil || found.Before(head) {
				head = found
			}
		}
		switch {
		case head == nil || !head.setback.stands():
			return head
		case c.retries.isDue(head, c.now):
			head.retry()
		case c.root.mayHelp(head.first(), head.setback.obstacle, &c.retries.supply):
			return head
		case head.first() == c.root.interior.drain.head:
			c.failDrain(c.root, c.now) // nothing is left to drain, so the window need not run out
		default:
			head.setback.hopeless = true
			head.refresh()
		}
	}
}

// amongSpare chooses among the waiters inside b that take only what nobody needs.
func (c chooser) amongSpare(b *Budget) *Entry {
	g := c.view().gate(b).forSpare()
	own := func() *Entry {
		if found := b.interior.order.find(func(s *summary) bool { return g.admits(s, spareUnclaimed) || g.admits(s, spareClaimed) }); found != nil {
			return found.first()
		}
		return nil
	}
	return inOrder(b, own, func(s *summary) bool { return g.mayAdmit(s, spareUnclaimed) || g.mayAdmit(s, spareClaimed) }, c.amongSpare)
}
