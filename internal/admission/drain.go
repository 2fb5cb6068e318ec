package admission

import (
	"math"
	"time"

	"github.com/allot/allot/internal/treap"
)

// Strict order stops everyone behind a request that cannot be served, and deadlocks a holder that needs a little more before
// it can free. Free passing starves large requests. So a budget drains for a waiter, holding back those behind it, only
// while that works:
//
//   - A block is lasting once it has outlived a drain that failed.
//   - The drain is for the first waiter that would fit if only lasting blocks remained. That is its head.
//   - It goes by windows. If a quarter of the shortfall came back in one, another follows.
//   - Otherwise it has failed: all live blocks become lasting, and there is a rest without any drain.
//   - The head's next window is about as long as those blocks then took to make way, since that is how long holders hold.
const (
	// Long enough for a busy device to gather room, and short enough to end a deadlock unnoticed.
	firstWindow = 100 * time.Millisecond
	// A request passes a drain if it is this many times smaller than the head. Together, such requests may hold that part of
	// the room which the head does not need.
	smallFactor = 16
	// A window is stretched by up to this factor, at random, so that it cannot keep missing holders that free in step.
	mostStretch = 4
)

// A drain is one budget's state under that rule. It holds back all who are inside that budget, but for what their Min covers.
type drain struct {
	lasting cohorts
	epoch   uint32 // passing counts the blocks that were charged since this began
	passing int64

	head      *Entry // nil while there is no drain
	candidate *Entry // the head that Next has found so far

	began, windowBegan time.Time
	goal               int64 // what is taken must fall to this in the window
	restEnds           time.Time
	wasted             time.Duration // on heads that gave up, since the last that was served
}

// drainHistory is what a waiter has learnt from the drains for it that failed.
type drainHistory struct {
	failures int
	window   time.Duration
	gaveWay  time.Time // the last failure, until the lasting blocks have made way
	in       *Budget   // whose drain that was
	freed    int64     // that budget's count of freed bytes at the failure
	misfit   bool      // it fitted by its bytes then, so how soon the blocks make way says little
}

// lastingFor gives what a drain for e cannot hope to get, in b itself.
func (b *Budget) lastingFor(e *Entry) int64 {
	c := b.interior.drain.lasting.of(e.rankIn(b))
	lasting := max(c.bytes, b.interior.setAside.Bytes)
	if c.inClaims > 0 && e.class() == unclaimed {
		lasting += c.required
	}
	return lasting
}

// reach is the largest size that would fit in b, in e's place, if only lasting blocks remained.
func (b *Budget) reach(e *Entry) int64 {
	lasting := b.lastingFor(e)
	if b.parent == nil {
		// The tenants' lasting blocks keep their share of the tenants' waste too.
		waste := b.used.Footprint - b.gap - b.used.Bytes
		return b.limit.Bytes - lasting - int64(float64(waste)*float64(lasting)/float64(max(b.taken().Bytes, 1)))
	}
	return min(b.limit.Bytes-lasting, max(b.min.Bytes-lasting, b.unusedMin().Bytes+b.parent.reach(e)))
}

// widestReach bounds the reach of any waiter inside b.
func (b *Budget) widestReach() int64 {
	reach := b.limit.Bytes - max(b.interior.drain.lasting.of(foremost).bytes, b.interior.setAside.Bytes)
	if b.parent == nil {
		return reach
	}
	return min(reach, b.min.Bytes+b.parent.widestReach())
}

func (d *drain) wantsAHead() bool { return d.candidate == nil && d.restEnds.IsZero() }

// wantsAHead reports whether b, or a budget around it, could still begin a drain.
func (b *Budget) wantsAHead() bool {
	return b.interior.drain.wantsAHead() || b.parent != nil && b.parent.wantsAHead()
}

// withinReach gives the first bucket of a class that would fit if only lasting blocks remained, or nil.
func (b *Budget) withinReach(of class) *bucket {
	for reach := b.limit.Bytes; ; {
		found := b.interior.order.find(func(s *summary) bool { return s.drainable[of] <= reach })
		if found == nil {
			return nil
		}
		reach = b.reach(found.first()) // and no more for those behind it
		if found.own.drainable[of] <= reach {
			return found
		}
	}
}

// drainPlace gives the budget that must drain for e: the innermost that has no room for it, or whose Min is to cover it.
func (q *Queue) drainPlace(e *Entry) *Budget {
	b := e.Budget.member()
	if b.parent == nil {
		return b
	}
	obstruction := q.obstruction(e.Request)
	for b.parent != nil && b != obstruction && (obstruction == nil || e.drainSize() > b.min.Bytes-b.lastingFor(e)) {
		b = b.parent
	}
	return b
}

// lane is the largest size that may pass b's drain.
func (b *Budget) lane() int64 {
	head := b.interior.drain.candidate
	if head == nil {
		return unbounded
	}
	spared := b.limit.Bytes - b.lastingFor(head) - head.Budget.borrowedAt(b, head.drainSize())
	return min(head.drainSize()/smallFactor, spared/smallFactor-b.interior.drain.passing)
}

// drainable is what a drain for e can hope to get back.
func (b *Budget) drainable(e *Entry) int64 {
	return b.taken().Bytes - b.lastingFor(e) - b.interior.drain.passing
}

// mayHelp reports whether a drain of the root could help a request that fits by its bytes, and that the source has refused.
func (b *Budget) mayHelp(e *Entry, obstacle Obstacle, supply *Supply) bool {
	lasting := b.interior.drain.lasting.of(e.rankIn(b))
	if b.drainable(e) <= 0 && obstacle != AwaitsReclaim && obstacle != AwaitsWork && obstacle != AwaitsTiers || obstacle == AwaitsDriver {
		return false
	}
	if e == b.interior.drain.head || e.Ticket > lasting.lastTicket {
		return true
	}
	// It has already waited among the blocks that are lasting, so some of those must go first.
	return lasting.firstBytes-lasting.bytes >= max(min(e.Size-supply.Free, lasting.firstBytes), 1)
}

// madeWay sets the next window of a waiter that the lasting blocks no longer keep out.
func (e *Entry) madeWay(now time.Time) {
	h := &e.history
	if h.gaveWay.IsZero() {
		return
	}
	took := float64(now.Sub(h.gaveWay))
	// One block that was held for an hour must not stall for an hour holders that come and go in milliseconds. Little's law
	// gives the mean hold. Quick holders can hide slow ones, so this bound loosens with each failure.
	meanHold := took * float64(h.in.used.Bytes) / float64(max(h.in.freed-h.freed, 1))
	took = min(took, max(meanHold, float64(firstWindow))*math.Pow(mostStretch, float64(h.failures)))
	random := float64(treap.Scramble(e.Ticket+uint64(h.failures)<<32)) / math.MaxUint64
	window := time.Duration(max(took, float64(firstWindow)) * (1 + random*(mostStretch-1)))
	if h.misfit {
		window = max(window, 2*h.window)
	}
	h.window, h.gaveWay = window, time.Time{}
}

// followCandidate starts b's drain, goes on with it, or ends it. A head that takes another's place takes over its window
// too, or two that take turns could hold everybody back for ever.
func (q *Queue) followCandidate(b *Budget, now time.Time) {
	d := &b.interior.drain
	if d.candidate == d.head {
		return
	}
	wasOn := d.head != nil
	b.endDrain()
	if d.candidate == nil {
		return
	}
	if elsewhere := d.candidate.drainedIn; elsewhere != nil {
		elsewhere.endDrain()
		elsewhere.interior.drain.candidate = nil
		q.touch(elsewhere)
	}
	d.head, d.candidate.drainedIn, d.began = d.candidate, b, now
	if !wasOn {
		q.openWindow(b, now)
	}
}

func (b *Budget) endDrain() {
	if d := &b.interior.drain; d.head != nil {
		d.head.drainedIn, d.head = nil, nil
	}
}

func (q *Queue) openWindow(b *Budget, now time.Time) {
	d := &b.interior.drain
	shortfall := q.shortfall(b, d.head.Request)
	if shortfall == 0 {
		shortfall = max(min(d.head.Size, b.drainable(d.head)), 1)
	}
	d.windowBegan, d.goal = now, b.taken().Bytes-(shortfall+3)/4
}

// judgeDrain ends a window that is over.
func (q *Queue) judgeDrain(b *Budget, now time.Time) {
	d := &b.interior.drain
	if !now.Before(d.restEnds) {
		d.restEnds = time.Time{}
	}
	switch {
	case d.head == nil || now.Before(d.deadline()):
	case b.taken().Bytes <= d.goal:
		q.openWindow(b, now)
	default:
		q.failDrain(b, now)
	}
}

func (q *Queue) failDrain(b *Budget, now time.Time) {
	d, h := &b.interior.drain, &b.interior.drain.head.history
	h.failures++
	h.window = max(h.window, firstWindow)
	h.gaveWay, h.in, h.freed, h.misfit = now, b, b.freed, d.head.drainSize() <= q.view().unclaimed(d.head.Budget.member()).smaller()
	q.makeLasting(b, d.head.rankIn(b))
	d.restEnds = now.Add(h.window * time.Duration(h.failures))
	b.endDrain()
}

// headLeft ends a drain. Waiters that give up before a window can fail would teach nothing, and each would hold everybody
// up anew. So once they have wasted a window together, the live blocks are lasting for newcomers.
func (q *Queue) headLeft(b *Budget, now time.Time) {
	d := &b.interior.drain
	d.wasted += now.Sub(d.began)
	if d.head.served {
		d.wasted = 0
	} else if d.wasted >= firstWindow {
		q.makeLasting(b, rank{d.head.rankIn(b).priority, q.NextTicket(), 0})
	}
	b.endDrain()
}

func (d *drain) deadline() time.Time {
	if d.head != nil {
		return d.windowBegan.Add(max(d.head.history.window, firstWindow))
	}
	return d.restEnds
}
