package admission

// A gate is what the waiters of one share, or of the root, must pass to be served now.
type gate struct {
	view
	in        *Budget
	unclaimed Amount // what the limits and the claims leave

	// These are in bytes.
	open       int64 // what a limit that is being lowered leaves
	lane       int64 // what passes the drains
	firstBlock int64 // what a claim may begin with, while claims that have begun wait
}

func (v view) gate(in *Budget) gate {
	return gate{v, in, v.unclaimed(in), v.passage(in, (*Budget).whileLowering), v.passage(in, (*Budget).lane), v.passage(in, (*Budget).whileBegunWait)}
}

// passage gives the largest request in b that passes a bound of each budget around it. Only what it borrows from one counts.
func (v view) passage(b *Budget, bound func(*Budget) int64) int64 {
	own := max(bound(b), 0)
	if v.isTop(b) {
		return own
	}
	return min(own, b.unusedMin().Bytes+v.passage(b.parent, bound))
}

// whileLowering bounds what is lent in a budget whose limit is being lowered. Its own Min is still there.
func (b *Budget) whileLowering() int64 {
	if b.pressure.isLowering() {
		return b.unusedMin().Bytes
	}
	return unbounded
}

// admits reports whether some waiter of a class, among the budget's own and its claims', may be served.
func (g *gate) admits(s *summary, c class) bool {
	if !s.has(c) {
		return false
	}
	d, lane := &s.ready[c], min(g.lane, g.open)
	switch c {
	case unclaimed, spareUnclaimed:
		if d.need.Bytes > 0 && (g.firstBlock == 0 || !d.need.fits(g.room(g.in))) {
			return false
		}
		return max(d.size.Bytes, d.need.Bytes, d.shown) <= lane && g.cost(d).fits(g.unclaimed)
	case holding:
		return g.isSafe(g.in, *d, true)
	case opening:
		if g.in.interior.crowd.isFull() {
			lane = min(lane, g.unclaimed.smaller())
		}
		return d.size.Bytes <= g.firstBlock && max(d.size.Bytes, d.need.Bytes) <= lane && g.isSafe(g.in, *d, false)
	}
	return d.size.Bytes <= lane && g.isSafe(g.in, *d, false)
}

// cost turns the Extent of a request outside claims into what it adds at least.
func (g *gate) cost(d *demand) Amount {
	return Amount{d.size.Bytes, g.queue.leastCost(Request{Budget: g.in, Extent: d.size.Footprint})}
}

// mayAdmit is admits for the summary of shares inside, which says only what they would borrow. It may say yes in vain.
func (g *gate) mayAdmit(s *summary, c class) bool {
	if !s.has(c) {
		return false
	}
	d, lane := &s.ready[c], min(g.lane, g.open)
	switch c {
	case unclaimed, spareUnclaimed:
		return max(d.size.Bytes, d.shown) <= lane && d.size.fits(g.unclaimed) && d.need.fits(g.room(g.in))
	case holding:
		return d.size.fits(g.room(g.in))
	case opening:
		if d.size.Bytes > g.firstBlock || d.need.Bytes > lane {
			return false
		}
	}
	return d.size.Bytes <= lane && g.isSafe(g.in, demand{size: d.size, need: Amount{d.need.Bytes, d.frugal}, frugal: d.frugal}, true)
}

// passes and mayPass are admits and mayAdmit for any class but the spare ones.
func (g *gate) passes(s *summary) bool {
	return g.admits(s, unclaimed) || g.admits(s, holding) || g.admits(s, opening)
}

func (g *gate) mayPass(s *summary) bool {
	return g.mayAdmit(s, unclaimed) || g.mayAdmit(s, holding) || g.mayAdmit(s, opening)
}

// forSpare gives the gate for requests that take only what nobody needs.
func (g gate) forSpare() gate {
	g.lane = g.passage(g.in, g.queue.spare)
	return g
}
