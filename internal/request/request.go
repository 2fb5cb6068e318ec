// Package request describes a request for a buffer, and the options that callers give with one.
package request

import (
	"context"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/ledger"
)

// Request asks for a buffer. It has this one shape from the caller to the allocator, through either door of an actor.
type Request struct {
	Options
	Size  int
	Stack callstack.Stack // of the caller, if stacks are on
	// Via is the connection that the request came through, or the zero Owner. The connection owns the buffer, unless Options names
	// an Owner.
	Via     Owner
	All     *All       // set if the request is for several buffers; Size is then their sum
	Pool    uint64     // the number of the pool that asks, and will answer for the buffer; or 0
	Resizes ledger.Key // the handle whose growth the request is for, or 0
	InPlace bool       // with Resizes: Size is to be added to that handle's block
	Moves   bool       // with Resizes: the block is to grow by Size, at another address. Only in a claim
	Wait    bool       // for room
	Lazy    bool       // the memory is to come at the first use
	Passive bool       // the request takes what comes free, and nobody is held back for it
	// Dirty is a part of the answer. It says that the receiver must clear the memory before anybody sees it.
	Dirty bool
}

// Note gives what reports say of the request and its buffer.
func (r *Request) Note() ledger.Note { return ledger.Note{Tag: r.Tag, Stack: r.Stack} }

// Who gives the owner of the request and its buffer.
func (r *Request) Who() Owner { return r.Via.Or(r.Owner) }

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
	Group uint64 // the connection with which the owner ends too, or 0
}

// Or gives the owner of what is asked through the connection o: the actor pid, or without one o itself. An actor on the
// connection's own node ends with the connection too, since nothing would tell of its end afterwards.
func (o Owner) Or(pid *actor.PID) Owner {
	switch {
	case pid == nil:
		return o
	case o.PID != nil && pid.Address == o.PID.Address:
		return Owner{pid, o.Group}
	}
	return Owner{PID: pid}
}

// Ended gives the error for a request whose context ended before it was made.
func Ended(ctx context.Context, place core.Place) error {
	return fmt.Errorf("allot: %v: nothing was allocated: %w", place, ctx.Err())
}

// IsPlain reports that the request is for one buffer with no options. Only such a request may be served by a lease, which
// remembers nothing but a size.
func (r *Request) IsPlain() bool {
	return r.IsEmpty() && r.All == nil && r.Pool == 0 && r.Resizes == 0 && r.Via.PID == nil && !r.Lazy
}
