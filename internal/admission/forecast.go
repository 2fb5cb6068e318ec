package admission

import (
	"math"
	"time"
)

// This file says what footprint a claim may yet need.
//
// A claim states its most in bytes. What those will cost depends on its buffers: 256 KiB in buffers of 1 KiB, each aligned to a
// page of 4 KiB, keep 1 MiB. So the bytes that remain are scaled by the waste of the claim's live blocks, and of the request in hand.
// For a job whose buffers are all alike, that forecast is right from its first request on.
//
// Blocks also waste by where they lie: one of 2 MiB and a byte keeps 4 MiB if it is alone, and no more than its size in a row of such.
// While room is short, the allocator leaves addresses for a claim's blocks to lie in a row. So that waste is forecast only up to a bound.
//
// Many jobs begin with one odd buffer, and scaling by that would keep all memory for them. Three rules bound the harm. A forecast covers
// only so many further blocks. One that could never be met is doubted once the claim has stopped growing. And waste that is merely
// guessed, from a few blocks, keeps only a part of a budget from requests outside claims.

const (
	// A forecast covers this many further blocks, or four times those that the claim has.
	leastBlocksForeseen = 1 << 16
	doubtAfter          = time.Second
	// Waste is a guess until so many blocks have shown it. Guesses keep at most a budget's ceiling over guessedPart from outsiders.
	blocksThatProve, guessedPart = 8, 4
	// A claim is always allowed so many breaks in its row of blocks, each of which may cost a page.
	mostBreaks    = 4
	spareInAChunk = 64 << 10
)

type forecast struct {
	extent, worst int64 // the sums of its blocks'
	declared      bool  // its default options waste, so even its first block is no guess

	leeway int64 // the bound on what it is forecast to waste by where its blocks lie
	// highest is the most footprint that it has had, or was sure to need. No later Min or limit may leave it less.
	highest int64
	// lowest is the least footprint, held and needed together, that others have counted on since it began to hold; or 0.
	lowest int64

	// While its forecast could never be met, these have its footprint at some time.
	watchedSince time.Time
	watched      int64
	// Until its footprint is above this, the claim is taken to waste only as much again as it has.
	doubtedUpTo int64
}

// A demand describes one request to the safety check.
type demand struct {
	// size is the bytes asked for, and the least footprint that they could add.
	size Amount
	// need is what its claim may still take, this request included. It is zero if this request is all that the claim has left.
	// Outside claims it is the size with the request's Beside, or zero if there is no Beside.
	need Amount
	// frugal is the footprint of that need if the claim wasted nothing more.
	frugal int64
	shown  int64 // as in the Request
}

func (q *Queue) demandOf(r Request) demand {
	d := demand{size: Amount{r.Size, q.leastCost(r)}}
	if r.Beside > 0 {
		d.need = d.size.plus(Amount{r.Beside, q.whole(r.Beside)})
	}
	if b := r.Budget; b.IsClaim() && b.remaining() > r.Size {
		d.need = Amount{b.remaining(), q.footprintNeeded(b, r)}
		d.frugal = max(b.remaining()-b.gap, d.size.Footprint)
	}
	return d
}

// leastCost gives the footprint that a request adds if it is lucky with its budget's gap. With pages, a block can begin there and run on.
func (q *Queue) leastCost(r Request) int64 {
	switch b := r.Budget; {
	case r.Counts:
		return r.Extent
	case r.Apart:
		return q.whole(r.Extent)
	case r.Extent <= b.gap:
		return 0
	case b.parent == nil:
		return r.Extent - b.gap
	case q.page > 1:
		return q.whole(r.Extent - b.gap)
	}
	return r.Extent
}

// whole rounds up to pages.
func (q *Queue) whole(size int64) int64 { return (size + q.page - 1) & -q.page }

// need gives what a claim may yet take.
func (q *Queue) need(b *Budget) Amount { return Amount{b.remaining(), q.footprintNeeded(b, Request{})} }

// sureWaste gives by how much the footprint of a claim's need exceeds its bytes, guesses aside.
func (q *Queue) sureWaste(b *Budget, need Amount) int64 {
	waste := max(need.Footprint-need.Bytes, 0)
	if isProven := b.claim.declared || b.blocks >= blocksThatProve; isProven && !q.isHopeless(b, need) {
		return waste
	}
	return min(waste, 2*q.page) // what is lost to rounding
}

// footprintNeeded gives the footprint that a claim's remaining bytes may add, of which next is the first.
func (q *Queue) footprintNeeded(b *Budget, next Request) int64 {
	c, remaining, shown := &b.claim, b.remaining(), b.used.Bytes+next.Size
	if remaining == 0 {
		return 0
	}
	if c.worst+next.Worst == shown && c.worst == b.footprint && b.gap == 0 { // it wastes nothing, which spares the sums below
		return q.whole(remaining) + q.slack()
	}
	factor := 1.0
	if shown > 0 && b.footprint >= c.doubtedUpTo {
		factor = min(float64(remaining)/float64(shown), float64(max(leastBlocksForeseen/int64(b.blocks+1), 4)))
	}
	scaled := func(wasted int64) int64 { return int64(min(math.Ceil(float64(max(wasted, 0))*factor), unbounded)) }
	worst := c.worst
	if q.page == 1 {
		worst = max(worst, b.footprint-b.spareInChunks())
	}
	toWaste := scaled(worst + next.Worst - shown)
	if remaining+toWaste <= b.gap {
		return 0
	}
	// Blocks that were packed better than their worst may not be next time, so what they have saved stays the claim's.
	saved := worst - b.footprint
	if q.page == 1 { // a block cannot begin in a gap and run on past the end of a chunk, so the gap may be of no use
		return remaining + toWaste + max(saved, 0)
	}
	toWaste += max(saved, -b.gap)
	if toWaste > mostBreaks*q.page {
		inARow := scaled(c.extent+next.Extent-shown) + max(c.extent-b.footprint, -b.gap)
		toWaste = min(toWaste, inARow+c.leeway)
	}
	return q.whole(remaining+toWaste) + q.slack()
}

// spareInChunks gives what a claim's chunks have to spare for its next blocks. More than an eighth, as after a shrink, is waste.
func (b *Budget) spareInChunks() int64 {
	unused := max(b.footprint-b.claim.worst, 0)
	return min(unused, max(b.footprint/8, min(b.gap, spareInAChunk)))
}

// slack is one page, if there are pages, for the end of a run that a claim cannot go on with.
func (q *Queue) slack() int64 { return q.page &^ 1 }

// isHopeless reports whether a claim could not have its forecast even if it were alone. Then it will not go on as it has begun, or
// else it cannot finish at all.
func (q *Queue) isHopeless(b *Budget, need Amount) bool {
	return need.Footprint-q.page > q.whole(need.Bytes) && b.footprint+need.Footprint-q.page > b.parent.ceiling().Footprint
}

// watchForecast doubts a hopeless forecast whose claim neither grows nor waits. It gives the time of its next look, or the zero time.
func (q *Queue) watchForecast(b *Budget, now time.Time) time.Time {
	f := &b.claim.forecast
	switch {
	case !b.claim.holds || b.footprint < f.doubtedUpTo || !q.isHopeless(b, q.need(b)):
		f.watchedSince = time.Time{}
		return time.Time{}
	case f.watchedSince.IsZero() || b.footprint > f.watched || b.waiters > 0:
		f.watchedSince, f.watched = now, max(f.watched, b.footprint)
	case now.Sub(f.watchedSince) >= doubtAfter:
		f.watchedSince, f.doubtedUpTo = time.Time{}, 2*f.watched+1
		q.needChanged(b)
		return now // waiters may go on
	}
	return f.watchedSince.Add(doubtAfter)
}

// needChanged follows a change in what a claim may need that no block has caused.
func (q *Queue) needChanged(b *Budget) {
	q.markStale(b)
	q.claimChanged(b)
	q.touch(b)
	q.retries.version++ // the source may be allowed more
}

// overrun gives by how much the claim of a waiter now needs more than others have counted on. Up to 0, it keeps to its
// forecast.
func (q *Queue) overrun(e *Entry) int64 {
	b := e.Budget
	need := q.need(b).Footprint
	if b.footprint+need-q.page > b.FootprintCeiling() {
		return 2 * unbounded // it cannot finish as it goes, so nobody should fail for it
	}
	cost := q.leastCost(e.Request)
	if cost == 0 && e.bucket.setback.stands() { // no gap would do after all
		cost = q.whole(e.Worst)
	}
	if cost > need+need/16 {
		return unbounded // this very request was not foreseen
	}
	forgiven := 2 * q.page // for rounding
	if q.page == 1 {       // the allocator was allowed to add this
		forgiven += b.spareInChunks()
	}
	need = max(need, q.footprintNeeded(b, e.Request)) // the request may be the first to show the waste
	return b.footprint + need - b.claim.lowest - forgiven
}

// noteGrowth follows a rise in a claim's footprint.
func (q *Queue) noteGrowth(b *Budget) {
	c := &b.claim
	sure := b.footprint
	if c.declared && b.used.Bytes > 0 { // it will go on as it has
		atItsMost := int64(float64(c.extent) * float64(b.limit.Bytes) / float64(b.used.Bytes))
		if atItsMost <= b.FootprintCeiling() {
			sure = max(sure, atItsMost)
		}
	}
	q.noteHighest(b, sure)
}

// noteHighest follows a footprint that a claim has, or is sure to need.
func (q *Queue) noteHighest(b *Budget, footprint int64) {
	b.claim.highest = max(b.claim.highest, footprint)
	q.largestBegun = max(q.largestBegun, b.Needs())
}

// Needs gives the footprint that a claim must be able to have.
func (b *Budget) Needs() int64 { return max(b.limit.Bytes, b.claim.highest) }
