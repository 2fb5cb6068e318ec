package admission

import (
	"time"

	"github.com/allot/allot/internal/line"
)

// Request is what admission knows of a request.
type Request struct {
	Size int64
	// Shape tells apart requests of one size that a source could answer differently, such as by their alignment.
	Shape    uint64
	Priority int
	Try      bool // it may wait only for a reclaim
	Passive  bool // it takes what comes free, and nobody is held back for it
}

// Entry is a request that waits. Its holder owns the memory.
type Entry struct {
	Request
	ID     uint32 // the holder's own
	Since  time.Time
	Ticket uint64 // numbers the entries from 1, in the order of their arrival

	arrival  line.Entry[*Entry]
	inBucket line.Entry[*Entry]
	bucket   *bucket // nil for a try
	overdue  bool    // it has waited so long that no drain may hold it back
	passed   bool    // Next named it while a drain was on for an earlier one
	served   bool    // a block was charged for it
	triedAt  uint64  // for a try: one more than the version of the supply at its last attempt
	history  drainHistory
}

// Waiting reports whether the entry is in a queue.
func (e *Entry) Waiting() bool { return e.arrival.Line() != nil }

func (e *Entry) rank() rank { return rank{e.Priority, e.Ticket} }
