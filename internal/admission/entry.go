package admission

import (
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/line"
)

// Request is what admission knows of a request.
type Request struct {
	Budget *Budget
	Size   int64
	// Extent is the least footprint that it adds where its budget has no gap to use. Worst is the most that each of many such
	// requests would add. With pages of 4 KiB, 1,500 bytes have an Extent of 1,536, and a Worst of 2,048 since only two fit in a page.
	Extent, Worst int64
	// These are for a hold on the entries of a cache. Shown is their full size, by which it takes its turn behind a drain, also when
	// others hold them already. Beside must be free too, for the claim that begins with it.
	Shown, Beside int64
	// Shape tells apart requests of one size that a source could answer differently, such as by their alignment.
	Shape    uint64
	Stream   Stream
	Priority int
	Try      bool // it may wait only for a reclaim
	Passive  bool // it takes what comes free, and nobody is held back for it
	Spare    bool // it takes only what nobody needs
	Apart    bool // it can use no gap
	Counts   bool // it takes no page, and its footprint is its size
	Moves    bool // it is the growth of a claim's block that must move
}

// Stream tells apart requests that may be given different memory. It is comparable, or nil.
type Stream interface{ Place() core.Place }

// Entry is a request that waits. Its holder owns the memory.
type Entry struct {
	Request
	ID     uint32 // the holder's own
	Since  time.Time
	Ticket uint64 // numbers the entries from 1, in the order of their arrival

	arrival   line.Entry[*Entry]
	inBudget  line.Entry[*Entry]
	inMember  line.Entry[*Entry]
	inBucket  line.Entry[*Entry]
	bucket    *bucket // nil for a try
	passed    uint16  // a bit for each depth at which Next named it during a drain for another
	drainedIn *Budget // while it is the head of a drain
	unjams    bool    // Next has named it though it is not safe, since no claim can move otherwise
	served    bool    // a block was charged for it
	triedAt   uint64  // for a try: one more than the version of the supply at its last attempt
	isSlow    bool    // for a try: it awaits the driver, and holds up no other
	history   drainHistory
}

// Waiting reports whether the entry is in a queue.
func (e *Entry) Waiting() bool { return e.arrival.Line() != nil }

func (e *Entry) rank() rank {
	if e.Budget.IsClaim() {
		return rank{e.Priority, e.Budget.claim.age, e.Ticket}
	}
	return rank{e.Priority, e.Ticket, e.Ticket}
}

// rankIn leaves out the priority above the entry's own share, where it means nothing.
func (e *Entry) rankIn(b *Budget) rank {
	r := e.rank()
	if b != e.Budget.member() {
		r.priority = 0
	}
	return r
}

// Verdict says what is to be done with an entry.
type Verdict uint8

const (
	// Attempt means that the source is to be asked.
	Attempt Verdict = iota
	// TooLarge means that it could no longer ever be served.
	TooLarge
	// Deadlocked means that no claim in some budget can move, and its own has most overrun its forecast.
	Deadlocked
)
