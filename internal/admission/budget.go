package admission

import (
	"iter"
	"time"

	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/treap"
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
	// HasTenant is set for good once a tenant has reached the share or claim. Its errors then name nothing of its neighbours.
	HasTenant bool
	// Own counts the blocks that are directly in a share or claim, those without memory included.
	Own int
	// Waited sums the waits that have ended, here and inside, and Refusals counts the answers of core.ErrOutOfMemory.
	Waited   time.Duration
	Refusals int64

	parent     *Budget // nil for the root; it never changes
	inParent   line.Entry[*Budget]
	entries    line.Line[*Entry] // its own waiters and tries, oldest first
	depth      uint8
	min, limit Amount
	given      int64 // the limit that it was given; the root's is lower while others leave it less room

	// These are of its own blocks alone.
	footprint int64
	gap       int64 // what a request can use of that footprint: the largest gap, or at the root all the gaps

	// These cover the budgets inside it too.
	used         Amount
	unusedMins   Amount // set aside for the shares inside it, and not in use
	peak         int64
	claimed      int64 // the bytes of used that are in claims
	returning    int64 // the bytes of used that were freed, and are still pinned
	freed        int64 // all the bytes that were ever credited
	blocks       int
	waiters      int
	waitingBytes int64

	party     party               // its place in its parent's bank
	sureWaste int64               // its part of its parent's sureWaste
	stale     line.Entry[*Budget] // while party and sureWaste are out of date

	chore    line.Entry[*Budget] // while it must be looked after; see chores.go
	deadline treap.Appointment[*Budget]

	interior *interior // nil for a claim
	pressure *pressure // nil for a claim that has no cache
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
	setAside Amount             // for the shares inside it
	inShares int64              // the bytes of used that are in those shares

	order    order             // its own waiters, and those of its claims
	arrivals line.Line[*Entry] // the same, oldest first
	shares   waitingShares     // the shares directly inside that have a waiter
	place    sharePlace        // its own place among its parent's

	drain      drain
	crowd      crowd
	precedence precedence
	jam        jam

	bank      bank
	sureWaste int64 // summed over the bank; see Queue.sureWaste
	stale     line.Line[*Budget]
	// Its own IfSpare buffers are a party too, while it has a cache that can be asked for them.
	spareBytes int64
	spareParty party

	pressure pressure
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
	Footprint              int64
	// SetAside is the part of their Mins that the shares inside it do not use, and Returning what was freed and is still pinned.
	SetAside, Returning int64
	Blocks, Waiters     int
	WaitingBytes        int64
}

// Figures gives the state of the budget.
func (b *Budget) Figures() Figures {
	return Figures{
		Min: b.min.Bytes, Limit: b.given, Used: b.used.Bytes, Peak: b.peak, Footprint: b.used.Footprint,
		SetAside: b.unusedMins.Bytes, Returning: b.returning, Blocks: b.blocks, Waiters: b.waiters, WaitingBytes: b.waitingBytes,
	}
}

// ResetPeak makes the peak what is used now.
func (b *Budget) ResetPeak() { b.peak = b.used.Bytes }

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

// taken is what nobody else in b can have, and reserved what nobody else in its parent can.
func (b *Budget) taken() Amount     { return b.used.plus(b.unusedMins) }
func (b *Budget) reserved() Amount  { return b.taken().atLeast(b.min) }
func (b *Budget) unusedMin() Amount { return b.min.beyond(b.taken()) }

// guarantee is what a share has reserved when nothing is lent.
func (b *Budget) guarantee() Amount { return b.min.atLeast(b.interior.setAside) }

// borrowedAt gives the bytes of a request in b that must come from an enclosing budget, past the unused Mins on the way.
func (b *Budget) borrowedAt(outer *Budget, size int64) int64 {
	for ; b != outer; b = b.parent {
		size -= b.unusedMin().Bytes
	}
	return max(size, 0)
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
