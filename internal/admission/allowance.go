package admission

// Allowance bounds the attempt that follows a request's admission. Admission has only assumed that the request is lucky with its
// placement. The source knows what it really costs, and refuses if that is more than is safe.
type Allowance struct {
	// MostCost bounds the growth of a share's or claim's footprint.
	MostCost int64
	// Ahead is set while room is short. It is what the budget may yet ask for, and should be able to place without waste.
	Ahead int64
	// Left is the bytes that the budget may yet ask for, this request included.
	Left int64
	// Leave is the footprint that must still be free on the device afterwards.
	Leave int64
}

// Allowance gives the terms for a request that was admitted. e is its entry, or nil for a newcomer.
func (q *Queue) Allowance(r Request, e *Entry) Allowance {
	b, root, v := r.Budget, q.root, q.view()
	if b == root {
		return Allowance{Leave: root.unusedMins.Footprint + q.required(root).Footprint}
	}
	a := Allowance{Leave: root.unusedMins.Footprint, Left: b.limit.Bytes - b.used.Bytes}
	var inMins int64
	for share := b.member(); share != root; share = share.parent {
		inMins += share.unusedMin().Footprint
	}
	if a.Leave -= min(inMins, r.Extent); r.Extent <= inMins {
		a.Leave = 0 // it takes nothing that is another's
	}
	expected := inMins
	if b.IsClaim() {
		expected, a.MostCost = b.remaining(), q.mostCostInClaim(r, r.Moves || e != nil && e.unjams)
	} else {
		a.MostCost = v.unclaimed(b).Footprint
	}
	if r.Worst > r.Extent && v.room(b.member()).Footprint < 2*expected {
		a.Ahead = max(expected-r.Size, 0)
	}
	if inMins > 0 && !r.Moves { // a chunk that is larger than it need be would use up the Min
		a.MostCost = min(a.MostCost, max(q.whole(r.Worst), inMins/16))
	}
	return a
}

// mostCostInClaim is told whether the request may take all the room that there is. A move may, since it gives the old block back
// without a wait.
func (q *Queue) mostCostInClaim(r Request, takesAll bool) int64 {
	b, v := r.Budget, q.view()
	room := v.room(b.parent).Footprint
	if takesAll {
		return room
	}
	// Admission has assumed leastCost. Now assume the worst.
	least := q.leastCost(r)
	r.Apart, r.Extent = true, max(r.Worst, r.Extent)
	worst := q.demandOf(r)
	switch need := max(worst.need.Footprint, worst.size.Footprint); {
	case need <= room:
		return worst.size.Footprint + room - need
	case v.isSafe(b.parent, worst, b.claim.holds):
		return worst.size.Footprint
	}
	return least
}
