package admission

// Allowance bounds the attempt that follows a request's admission. Admission has only assumed that the request is lucky with its
// placement. The source knows what it really costs, and refuses if that is more than is safe.
type Allowance struct {
	// MostCost bounds the growth of a share's or claim's footprint.
	MostCost int64
	// Ahead is set while room is short. It is the footprint that the budget may yet add, and should be able to place without waste.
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
	switch {
	case !b.IsClaim():
		a.MostCost = v.unclaimed(b).Footprint
	case e != nil && e.unjams: // it may take all the room, but no chunk for its later blocks
		a.MostCost, a.Left = v.room(b.parent).Footprint, r.Size
	case r.Moves: // it gives the old block back without a wait
		a.MostCost = v.room(b.parent).Footprint
	default:
		a.MostCost = q.mostSafeCost(r)
	}
	if r.Worst > r.Extent { // such blocks waste less in a row
		a.Ahead = q.ahead(r, inMins)
	}
	if inMins > 0 && !r.Moves { // a chunk that is larger than it need be would use up the Min
		a.MostCost = min(a.MostCost, max(q.whole(r.Worst), inMins/16))
	}
	return a
}

// ahead gives the Ahead of an Allowance. A claim is expected to take its forecast, and a share the Mins that it has yet to use.
func (q *Queue) ahead(r Request, inMins int64) int64 {
	b, expected := r.Budget, inMins
	if b.IsClaim() {
		expected = max(q.footprintNeeded(b, r), b.remaining())
	}
	if q.view().room(b.member()).Footprint >= 2*expected {
		return 0
	}
	return max(min(expected, b.FootprintCeiling())-r.Size, 0)
}

// mostSafeCost gives the most that a claim's request may add to its footprint, with every claim still able to finish.
func (q *Queue) mostSafeCost(r Request) int64 {
	b, v := r.Budget, q.view()
	room := v.room(b.parent).Footprint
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
