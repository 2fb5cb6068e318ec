package admission

import (
	"iter"
	"time"

	"github.com/allot/allot/internal/line"
)

// Budget is a limit, and the bytes that are lent under it: an actor's own, a share or a claim. Budgets form the actor's one tree.
// Whoever opens a Budget owns its memory, and mostly embeds it.
type Budget struct {
	Keeper Keeper
	Serial uint64 // tells a share or claim from all others of its actor, past ones included; 0 for the root
	Slot   uint32 // the small number by which its blocks name it; 0 for the root
	Phase  Phase
	// Refusal says why the budget lends nothing more: it is closing, or its device has failed. Until then it is nil.
	Refusal error
	// Own counts the blocks that are directly in a share or claim, those without memory included.
	Own int
	// Waited sums the waits that have ended, here and inside, and Refusals counts the answers of core.ErrOutOfMemory.
	Waited   time.Duration
	Refusals int64

	parent     *Budget // nil for the root; it never changes
	inParent   line.Entry[*Budget]
	entries    line.Line[*Entry] // its own waiters and tries, oldest first
	depth      uint8
	min, limit int64

	// These cover the budgets inside it too.
	used, peak   int64
	unusedMins   int64 // set aside for the shares inside it, and not in use
	claimed      int64 // the part of used that is in claims
	returning    int64 // the part of used that was freed, and is still pinned
	blocks       int
	waiters      int
	waitingBytes int64

	party Party               // its place in its parent's bank
	stale line.Entry[*Budget] // while that is out of date

	interior *interior // nil for a claim
	claim    claim
}

// Keeper is whoever has embedded a Budget.
type Keeper interface{ Name() string }

// Phase is how far a budget is on its way to its end.
type Phase uint8

// A budget is Closing from its Close until its last block is back.
const (
	Open Phase = iota
	Closing
	Closed
)

// An interior is what only the root and shares have: waiters of their own, and budgets inside them.
type interior struct {
	inner    line.Line[*Budget] // the shares and claims directly inside, oldest first
	order    order              // its own waiters, and those of its claims
	arrivals line.Line[*Entry]  // the same, oldest first
	drain    drain
	crowd    crowd
	freed    int64 // all that was ever credited

	bank  Bank
	stale line.Line[*Budget]

	setAside      int64     // for the shares inside it
	inShares      int64     // the part of used that is theirs
	waitingShares []*Budget // those with a waiter inside
	shortage      shortage
}

// MostDepth is how deep budgets nest below the root.
const MostDepth = 15

// Mark is what Charge notes in a block, for Credit.
type Mark struct {
	epoch  uint32
	passed uint16 // a bit for each depth at which it passed a drain
}

// Figures is the state of a budget, with those inside it.
type Figures struct {
	Min, Limit, Used, Peak int64
	// SetAside is the part of Min that shares inside it do not use, and Returning what was freed and is still pinned.
	SetAside, Returning int64
	Blocks, Waiters     int
	WaitingBytes        int64
}

// Figures gives them.
func (b *Budget) Figures() Figures {
	return Figures{b.min, b.limit, b.used, b.peak, b.unusedMins, b.returning, b.blocks, b.waiters, b.waitingBytes}
}

// ResetPeak makes the peak what is used now.
func (b *Budget) ResetPeak() { b.peak = b.used }

// Parent gives the budget around b, or nil for the root.
func (b *Budget) Parent() *Budget { return b.parent }

// Inner yields the budgets directly inside b, oldest first. The one just yielded may be dropped.
func (b *Budget) Inner() iter.Seq[*Budget] {
	if b.IsClaim() {
		return func(func(*Budget) bool) {}
	}
	return b.interior.inner.All()
}

// Entries yields the requests that wait in b itself, oldest first. The one just yielded may be removed.
func (b *Budget) Entries() iter.Seq[*Entry] { return b.entries.All() }

// IsEmpty reports whether a share or claim has no block, no waiter, and no budget inside.
func (b *Budget) IsEmpty() bool {
	return b.Own == 0 && b.entries.Len() == 0 && (b.IsClaim() || b.interior.inner.Len() == 0)
}

// IsClaim reports whether b is a claim, and so can have no budget inside.
func (b *Budget) IsClaim() bool { return b.interior == nil }

// IsWithin reports whether b is outer, or inside it.
func (b *Budget) IsWithin(outer *Budget) bool {
	for b != nil && b != outer {
		b = b.parent
	}
	return b != nil
}

// member gives the budget in whose order b's requests wait.
func (b *Budget) member() *Budget {
	if b.IsClaim() {
		return b.parent
	}
	return b
}

// taken is what nobody else in b can have, and footprint what nobody else in its parent can.
func (b *Budget) taken() int64     { return b.used + b.unusedMins }
func (b *Budget) footprint() int64 { return max(b.taken(), b.min) }
func (b *Budget) unusedMin() int64 { return b.footprint() - b.taken() }

// guarantee is the footprint of a share when nothing is lent.
func (b *Budget) guarantee() int64 { return max(b.min, b.interior.setAside) }

// borrowedAt gives the part of a request in b that must come from an enclosing budget, past the unused Mins on the way.
func (b *Budget) borrowedAt(outer *Budget, size int64) int64 {
	for ; b != outer; b = b.parent {
		size -= b.unusedMin()
	}
	return max(size, 0)
}

// Charge counts a block that is lent. e is the entry that waited for it, or nil.
func (q *Queue) Charge(b *Budget, size int64, e *Entry) Mark {
	if q.exceptions == 0 && e == nil {
		return q.ChargeOpen(size)
	}
	mark := Mark{epoch: q.drains.epoch}
	if e != nil {
		e.served, mark.passed = true, e.passed
	}
	q.account(b, size, +1, mark)
	return mark
}

// ChargeOpen is Charge for a request that IsOpen has let through.
func (q *Queue) ChargeOpen(size int64) Mark {
	b := q.root
	b.used += size
	b.blocks++
	b.peak = max(b.peak, b.used)
	return Mark{epoch: q.drains.epoch}
}

// Credit undoes Charge.
func (q *Queue) Credit(b *Budget, size int64, mark Mark) {
	if b.parent == nil && mark.passed == 0 && len(b.interior.drain.lasting) == 0 {
		b.used -= size
		b.blocks--
		b.interior.freed += size
	} else {
		q.account(b, -size, -1, mark)
	}
}

// Shrink is Credit for a part of a block.
func (q *Queue) Shrink(b *Budget, by int64, mark Mark) { q.account(b, -by, 0, mark) }

// Returning changes the bytes that were freed and are still pinned. Take a block's away before its Credit.
func (q *Queue) Returning(b *Budget, change int64) {
	for outer := b; outer != nil; outer = outer.parent {
		outer.returning += change
	}
	if b.IsClaim() {
		q.claims.returning += change
		q.claims.changed(b)
	}
}

// account adds a block to a budget and those around it, or takes one away.
func (q *Queue) account(from *Budget, size int64, blocks int, mark Mark) {
	inClaim, taken := from.IsClaim(), size
	for b := from; b != nil; b = b.parent {
		before := b.footprint()
		b.used += size
		b.unusedMins += taken - size
		b.blocks += blocks
		b.peak = max(b.peak, b.used)
		if b.claimed > 0 || inClaim {
			q.markStale(b)
		}
		if inClaim {
			b.claimed += size
		}
		if b.interior != nil {
			b.account(size, taken, mark, inClaim)
		}
		taken = b.footprint() - before
	}
	if inClaim {
		q.claims.changed(from)
	}
}

// account is the part of Queue.account for the root and shares. taken is the change in what is taken there.
func (b *Budget) account(size, taken int64, mark Mark, inClaim bool) {
	d := &b.interior.drain
	if b.parent != nil {
		b.parent.interior.inShares += size
	}
	if mark.passed>>b.depth&1 != 0 && mark.epoch >= d.epoch {
		d.passing += size
	}
	if size < 0 {
		b.interior.freed -= size
		d.lasting.credit(-taken, mark.epoch, inClaim, -size)
	}
}

// OldestWait gives the time for which the oldest waiter, in b or inside it, has waited.
func (b *Budget) OldestWait(now time.Time) (longest time.Duration) {
	if b.waiters == 0 {
		return 0
	}
	for e := range b.Entries() {
		if !e.Try {
			longest = now.Sub(e.Since)
			break
		}
	}
	for inner := range b.Inner() {
		longest = max(longest, inner.OldestWait(now))
	}
	return longest
}
