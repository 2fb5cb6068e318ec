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
	Priority  int
	All       *All       // set if it asks for several buffers; Size is then their sum
	Pool      uint64     // the number of the pool that asks, and will answer for the buffer; or 0
	Stream    Stream     // whose earlier work may still use the memory, or nil
	Most      int        // that it may grow to without a move, or 0
	Resizes   ledger.Key // the handle for whose growth it asks, or 0
	InPlace   bool       // with Resizes: Size is to be added to that block
	Zeroed    bool
	Wait      bool
	Lazy      bool
	Passive   bool // nobody is held back for it
	Spare     bool // it takes only what nobody needs
}

// Stream is a queue of work on a device. A request needs only to tell one from another.
type Stream interface{ Place() core.Place }

// MostAtOnce is how many buffers one request may ask for. They are all taken in one turn, which must be short.
const MostAtOnce = 1 << 16

// All is the buffers of a request for several. The actor may change it until it has answered.
type All struct {
	Sizes []int
	Keys  []ledger.Key // the answer
}

// NewAll makes room for the sizes and keys of n buffers, or refuses that number.
func NewAll(place core.Place, n int) (*All, error) {
	switch {
	case n < 0:
		return nil, fmt.Errorf("%w: %v: the number of buffers is negative: %d", core.ErrInvalid, place, n)
	case n > MostAtOnce:
		return nil, fmt.Errorf("%w: %v: %d buffers asked at once, and the most is %d", core.ErrTooLarge, place, n, MostAtOnce)
	}
	return &All{make([]int, n), make([]ledger.Key, n)}, nil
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
	r.Zeroed, r.Wait, r.Lazy, r.Passive, r.Spare = from.Zeroed, from.Wait, from.Lazy, from.Passive, from.Spare
	r.Priority, r.All, r.Pool = from.Priority, from.All, from.Pool
	r.Stream, r.Most, r.Resizes, r.InPlace = from.Stream, from.Most, from.Resizes, from.InPlace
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

// IsPlain reports that it asks for one buffer, and for nothing that the books would have to remember.
func (r *Request) IsPlain() bool {
	return r.Alignment == 1 && r.Note.Tag == "" && r.Owner.PID == nil && r.All == nil && r.Stream == nil &&
		r.Pool|uint64(r.Most)|uint64(r.Resizes) == 0 && !r.Zeroed && !r.Lazy && !r.Spare
}
