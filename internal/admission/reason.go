package admission

// A Hindrance is a limit or rule that keeps a request waiting.
type Hindrance uint8

// The hindrances. Each is that of some budget.
const (
	ItsTurn      Hindrance = iota // nothing does, or only an equal request ahead of it
	ByLimit                       // the bytes that are lent, or set aside for Mins, leave too little of the limit
	ByFootprint                   // the pages or chunks that those keep do
	ByClaims                      // there is room, but a claim could not finish after the grant
	BySource                      // the source has refused it; see Obstacle
	ByLowering                    // a limit is being lowered
	ByDrain                       // room is being gathered for an earlier waiter
	ByPrecedence                  // claims that have begun go first
	ByNeed                        // it takes only what nobody needs, and somebody does
)

// Reason says why a request waits.
type Reason struct {
	Hindrance
	In       *Budget
	Missing  int64    // what must come back there, or 0 if that is not the matter
	Obstacle Obstacle // for BySource
	Ahead    *Entry   // for ByDrain: the waiter that it is for
}

// IsOfRoom reports whether more room would end the hindrance.
func (h Hindrance) IsOfRoom() bool { return h == ByLimit || h == ByFootprint || h == ByClaims }

// Explain says why an entry waits.
func (q *Queue) Explain(e *Entry) Reason {
	r, member := e.Request, e.Budget.member()
	if r.isPastMost() {
		return Reason{Hindrance: ByLimit, In: e.Budget, Missing: q.shortfall(e.Budget, r)}
	}
	if in := q.obstruction(r); in != nil {
		reason := Reason{Hindrance: ByClaims, In: in, Missing: q.shortfall(in, r)}
		if size, room := q.demandOf(r).size, q.within(in).room(member); size.Bytes > room.Bytes {
			reason.Hindrance = ByLimit
		} else if size.Footprint > room.Footprint {
			reason.Hindrance = ByFootprint
		}
		return reason
	}
	if e.bucket != nil && e.bucket.setback.stands() {
		return Reason{Hindrance: BySource, In: q.root, Missing: q.missing(q.root, e), Obstacle: e.bucket.setback.obstacle}
	}
	for b := member; b != nil && e.class() != holding; b = b.parent {
		switch h, borrows := b.interior, e.Budget.borrowedAt(b, e.laneSize()) > 0; {
		case !borrows:
		case b.pressure.room.Overdrawn:
			return Reason{Hindrance: ByLimit, In: b, Missing: max(b.pressure.room.Shed, 1)}
		case b.pressure.lowering:
			return Reason{Hindrance: ByLowering, In: b, Missing: max(q.Excess(b, b.pressure.target), 0)}
		case e.Spare && e.Size > q.spare(b):
			return Reason{Hindrance: ByNeed, In: b}
		case e.beginsAClaim() && (h.precedence.holdsBack || b == member && h.crowd.isFull()):
			return Reason{Hindrance: ByPrecedence, In: b}
		case h.drain.head != nil && h.drain.head != e:
			return Reason{Hindrance: ByDrain, In: b, Missing: q.shortfall(b, h.drain.head.Request), Ahead: h.drain.head}
		}
	}
	return Reason{In: member}
}
