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

// A drain is one budget's state under that rule.
type drain struct {
	lasting cohorts
	passing int64 // held by requests that passed

	head              *Entry // nil while there is no drain
	began, windowEnds time.Time
	goal              int64 // what the budget's use must fall to in this window
	restEnds          time.Time
	wasted            time.Duration // on heads that gave up, since the last that was served
}

// drainHistory is what a waiter has learnt from the drains for it that failed.
type drainHistory struct {
	failures int
	window   time.Duration
	gaveWay  time.Time // the last failure, until the lasting blocks have made way
	freed    int64     // the budget's count at that time
	misfit   bool      // it fitted by its bytes then, so how soon the blocks make way says little
}

// reach is the largest size that would fit in e's place if only lasting blocks remained.
func (b *Budget) reach(e *Entry) int64 { return b.limit - b.drain.lasting.of(e.rank()).bytes }

// withinReach gives the first bucket that may be drained for, and would fit if only lasting blocks remained; or nil.
func (b *Budget) withinReach() *bucket {
	lasting := b.drain.lasting
	for i := 0; ; i++ {
		reach := b.limit
		if i < len(lasting) {
			reach -= lasting[i].bytes
		}
		found := b.order.find(func(s *smallest) bool { return s.drainable <= reach })
		if found == nil || i+1 >= len(lasting) || found.rank.before(lasting[i+1].from) {
			return found
		}
	}
}

// lane is the largest size that may pass the drain for head.
func (b *Budget) lane(head *Entry) int64 {
	return min(head.Size/smallFactor, (b.reach(head)-head.Size)/smallFactor-b.drain.passing)
}

// shortfall is how much must come back before e can be served. It is a guess if nothing measurable is missing.
func (b *Budget) shortfall(e *Entry, supply *Supply) int64 {
	if missing := e.Size - min(b.room(), supply.Free); missing > 0 {
		return missing
	}
	return max(min(e.Size, b.drainable(e)), 1)
}

// drainable is what a drain for e can hope to get back.
func (b *Budget) drainable(e *Entry) int64 { return b.reach(e) - b.room() - b.drain.passing }

// mayHelp reports whether a drain could help a request that fits by its bytes, and that the source has refused.
func (b *Budget) mayHelp(e *Entry, obstacle Obstacle, supply *Supply) bool {
	lasting := b.drain.lasting.of(e.rank())
	if b.drainable(e) <= 0 && obstacle != AwaitsReclaim {
		return false
	}
	if e == b.drain.head || e.Ticket > lasting.lastTicket {
		return true
	}
	// It has already waited among the blocks that are lasting, so some of those must go first.
	return lasting.firstBytes-lasting.bytes >= max(min(e.Size-supply.Free, lasting.firstBytes), 1)
}

// madeWay sets the next window of a waiter that the lasting blocks no longer keep out.
func (b *Budget) madeWay(e *Entry, now time.Time) {
	h := &e.history
	if h.gaveWay.IsZero() {
		return
	}
	took := float64(now.Sub(h.gaveWay))
	// One block that was held for an hour must not stall for an hour holders that come and go in milliseconds. Little's law
	// gives the mean hold. Quick holders can hide slow ones, so this bound loosens with each failure.
	meanHold := took * float64(b.used) / float64(max(b.freed-h.freed, 1))
	took = min(took, max(meanHold, float64(firstWindow))*math.Pow(mostStretch, float64(h.failures)))
	random := float64(treap.Scramble(e.Ticket+uint64(h.failures)<<32)) / math.MaxUint64
	window := time.Duration(max(took, float64(firstWindow)) * (1 + random*(mostStretch-1)))
	if h.misfit {
		window = max(window, 2*h.window)
	}
	h.window, h.gaveWay = window, time.Time{}
}

// drainFor starts a drain, goes on with it, or ends it for a nil head.
func (b *Budget) drainFor(head *Entry, supply *Supply, now time.Time) {
	if head == b.drain.head {
		return
	}
	b.drain.head, b.drain.began = head, now
	if head != nil {
		b.openWindow(supply, now)
	}
}

func (b *Budget) openWindow(supply *Supply, now time.Time) {
	d := &b.drain
	d.windowEnds = now.Add(max(d.head.history.window, firstWindow))
	d.goal = b.used - (b.shortfall(d.head, supply)+3)/4
}

// judgeDrain ends a window that is over.
func (q *Queue) judgeDrain(b *Budget, now time.Time) {
	d := &b.drain
	if !now.Before(d.restEnds) {
		d.restEnds = time.Time{}
	}
	switch {
	case d.head == nil || now.Before(d.windowEnds):
	case b.used <= d.goal:
		b.openWindow(&q.retries.supply, now)
	default:
		q.failDrain(b, now)
	}
}

func (q *Queue) failDrain(b *Budget, now time.Time) {
	d, h := &b.drain, &b.drain.head.history
	h.failures++
	h.window = max(h.window, firstWindow)
	h.gaveWay, h.freed, h.misfit = now, b.freed, d.head.Size <= b.room()
	q.makeLasting(b, d.head.rank())
	d.head, d.restEnds = nil, now.Add(h.window*time.Duration(h.failures))
}

// headLeft ends a drain. Waiters that give up before a window can fail would teach nothing, and each would hold everybody
// up anew. So once they have wasted a window together, the live blocks are lasting for newcomers.
func (q *Queue) headLeft(b *Budget, now time.Time) {
	d := &b.drain
	d.wasted += now.Sub(d.began)
	if d.head.served {
		d.wasted = 0
	} else if d.wasted >= firstWindow {
		q.makeLasting(b, rank{d.head.Priority, q.NextTicket()})
	}
	d.head = nil
}

func (q *Queue) makeLasting(b *Budget, from rank) {
	q.epoch++
	b.drain.lasting.add(cohort{from: from, epoch: q.epoch, bytes: b.used, lastTicket: q.lastTicket, firstBytes: b.used}, &b.order)
	b.drain.passing, b.drain.wasted = 0, 0
}

func (d *drain) deadline() time.Time {
	if d.head != nil {
		return d.windowEnds
	}
	return d.restEnds
}
