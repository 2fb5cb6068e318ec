// Package request describes a request for a buffer, and the options that callers give with one.
package request

import (
	"context"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
)

// The largest page of any hardware.
const maxAlignment = 1 << 30

// Request asks for a buffer.
type Request struct {
	Size      int
	Alignment int // 1 for none in particular
	Note      ledger.Note
	Owner     Owner
	Zeroed    bool
	Wait      bool
	Lazy      bool
	ForPool   bool
}

// Owner names an actor whose end frees a handle. The zero Owner is nobody.
type Owner struct {
	PID   *actor.PID
	Group uint64 // a group of owners with which it ends too, or 0
}

// Set copies field by field. A wide copy of what was just stored in pieces would stall the processor.
func (r *Request) Set(from *Request) {
	r.Size, r.Alignment = from.Size, from.Alignment
	r.Owner.PID, r.Owner.Group = from.Owner.PID, from.Owner.Group
	r.Note.Tag, r.Note.Stack = from.Note.Tag, from.Note.Stack
	r.Zeroed, r.Wait, r.Lazy, r.ForPool = from.Zeroed, from.Wait, from.Lazy, from.ForPool
}

// Ended gives the error for a request whose context ended before it was made.
func Ended(ctx context.Context, place core.Place) error {
	return fmt.Errorf("allot: %v: nothing was allocated: %w", place, ctx.Err())
}

// CheckAlignment refuses an alignment that no device gives.
func CheckAlignment(place core.Place, alignment int) error {
	if ValidAlignment(alignment) {
		return nil
	}
	return fmt.Errorf("%w: %v: alignment %d is not a power of two up to %d", core.ErrInvalid, place, alignment, maxAlignment)
}

// ValidAlignment is the quick part of CheckAlignment.
func ValidAlignment(n int) bool { return uint(n-1) < maxAlignment && n&(n-1) == 0 }
