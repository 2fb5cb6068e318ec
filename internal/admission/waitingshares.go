package admission

import (
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/treap"
)

// This file keeps a tenant's waiters from costing the others any time.
//
// A budget has its waiting shares in a tree, in the order of service. Each share stands there with a summary of what its waiters would
// borrow from outside it. A waiter that its own share keeps out, by its Max say, is left out of that summary. So a search passes by ten
// thousand full tenants at one glance, and looks into a share only if it has changed, or if one of its waiters may now be served.

// waitingShares is the shares directly inside one budget that have a waiter.
type waitingShares struct {
	tree    treap.Tree[*sharePlace]
	changed line.Line[*Budget] // those whose place is out of date
}

// A sharePlace is a share among the waitingShares of its parent.
type sharePlace struct {
	share *Budget // nil while it is in no tree
	// The share that holds least above its Min goes first. Among equals, it is the one that has held that much for longest.
	held  int64
	since uint64

	node      treap.Node[*sharePlace]
	own, all  summary // of the share, and of its subtree
	inChanged line.Entry[*Budget]
}

// Before implements treap.Item.
func (p *sharePlace) Before(other *sharePlace) bool {
	return p.held < other.held || p.held == other.held && p.since < other.since
}

// Summarize implements treap.Item.
func (p *sharePlace) Summarize(left, right *sharePlace) bool {
	return p.all.cover(&p.own, left.subtree(), right.subtree())
}

func (p *sharePlace) subtree() *summary {
	if p == nil {
		return &emptySummary
	}
	return &p.all
}

func (w *waitingShares) summary() *summary { return w.tree.Root().subtree() }

// walk calls visit for each share of a subtree that matches, in the order of service, until visit gives false.
func (p *sharePlace) walk(matches func(*summary) bool, visit func(*Budget) bool) (goOn bool) {
	if p == nil || !matches(&p.all) {
		return true
	}
	left, right := p.node.Children()
	return left.walk(matches, visit) && (!matches(&p.own) || visit(p.share)) && right.walk(matches, visit)
}

// inOrder calls own once for b's own waiters, and inner for each waiting share that matches, in the order of service, until one gives a
// result. b's own requests count as one more share.
func inOrder[T comparable](b *Budget, own func() T, matches func(*summary) bool, inner func(*Budget) T) (found T) {
	var none T
	ownWait, ownHeld := b.interior.arrivals.Len() > 0, b.used.Bytes-b.interior.inShares
	b.interior.shares.tree.Root().walk(matches, func(share *Budget) bool {
		if ownWait && ownHeld <= share.interior.place.held {
			ownWait, found = false, own()
		}
		if found == none {
			found = inner(share)
		}
		return found == none
	})
	if ownWait && found == none {
		found = own()
	}
	return found
}

// firstInside gives the first bucket in b, or in the shares inside it, that matches; or nil.
func (b *Budget) firstInside(matches func(*summary) bool) *bucket {
	return inOrder(b, func() *bucket { return b.interior.order.find(matches) }, matches, func(share *Budget) *bucket { return share.firstInside(matches) })
}

// touch follows any change in a budget that may matter to a waiter or a cache.
func (q *Queue) touch(b *Budget) {
	for ; b != nil; b = b.parent {
		if b.pressure != nil && b.pressure.isAlert() || b.IsClaim() && b.waiters > 0 && b.pressure != nil {
			q.addChore(b)
		}
		if b.IsClaim() || b.parent == nil {
			continue
		}
		if place := &b.interior.place; (b.waiters > 0 || place.share != nil) && place.inChanged.Line() == nil {
			b.parent.interior.shares.changed.Join(&place.inChanged, b)
		}
	}
}

// reorder gives each share inside b that was touched its present place, and marks it for the chooser.
func (q *Queue) reorder(b *Budget) {
	shares := &b.interior.shares
	for share := range shares.changed.All() {
		q.reorder(share)
		place, held := &share.interior.place, share.used.Bytes-share.min.Bytes
		place.inChanged.Leave()
		if place.share != nil && (share.waiters == 0 || held != place.held) {
			shares.tree.Remove(&place.node)
			place.share = nil
		}
		if share.waiters == 0 {
			continue
		}
		if share.interior.jam.blocked > 0 {
			place.own = q.borrowing(share) // precedence must know of these before the chooser comes to the share
		} else {
			place.own.begun = false
		}
		place.own.touched = true
		if place.share == nil {
			q.reorderings++
			place.share, place.held, place.since = share, held, q.reorderings
			shares.tree.Insert(&place.node, place)
		} else {
			place.node.Update()
		}
	}
}

// borrowing sums up what the waiters inside a share ask of the budgets around it.
func (q *Queue) borrowing(share *Budget) summary {
	h, s := share.interior, emptySummary
	own, inner := h.order.summary(), h.shares.summary()
	g := q.within(share).gate(share)
	unusedMin := share.unusedMin()
	add := func(c class, d demand) {
		comingBack := unusedMin
		if c.isInClaim() {
			q.updateBanks()
			comingBack = comingBack.plus(h.bank.held())
		}
		s.addReady(c, &demand{
			size: d.size.beyond(unusedMin), need: d.need.beyond(comingBack),
			frugal: max(d.frugal-comingBack.Footprint, 0), shown: max(d.shown-unusedMin.Footprint, 0),
		})
	}
	for c := range classes {
		if c == spareUnclaimed && (own.present|inner.present)>>c != 0 {
			g = g.forSpare()
		}
		if own.has(c) && h.order.find(func(s *summary) bool { return g.admits(s, c) }) != nil {
			d := own.ready[c]
			if !c.isInClaim() {
				d.size = g.cost(&d)
			}
			add(c, d)
		}
		if g.mayAdmit(inner, c) {
			add(c, inner.ready[c])
		}
	}
	s.refused = own.refused || inner.refused
	for c := range holding + 1 {
		if least := min(own.drainable[c], inner.drainable[c]); least != nothing && (s.has(c) || s.refused) {
			s.drainable[c] = max(least-unusedMin.Bytes, 0)
		}
	}
	if s.present&(1<<spareUnclaimed-1) != 0 || s.refused {
		s.needy = min(own.needy, inner.needy)
	}
	s.begun = (own.begun || inner.begun) && (s.has(holding) || s.refused)
	s.largest = own.largest.atLeast(inner.largest).plus(h.setAside).minus(share.guarantee())
	return s
}

// GivesWay reports whether a request that holds nobody back must itself stand back, for a share that holds less and lacks room. A pool
// that has given a buffer back for that share would otherwise take it again at once, and no whole page would ever come free.
func (q *Queue) GivesWay(r Request) bool {
	if !r.Passive || r.Budget.IsClaim() {
		return false
	}
	for b := r.Budget; b.parent != nil; b = b.parent {
		other := b.parent.pressure.waiter
		if other == nil || other.Budget.IsWithin(b) || r.Budget.borrowedAt(b.parent, r.Size) == 0 {
			continue
		}
		rival := other.Budget.member()
		for rival != b.parent && rival.parent != b.parent {
			rival = rival.parent
		}
		if rival != b.parent && rival.used.Bytes-rival.min.Bytes < b.used.Bytes-b.min.Bytes {
			return true
		}
	}
	return false
}
