package transfer

import (
	"context"
	"errors"
	"time"
)

// Instant is a reading of one process's monotonic clock, in nanoseconds. A write from another node names the Instant until which
// it may be accepted, so that one which a network has held up cannot undo later writes.
type Instant int64

// Never is the until of a write that does not expire.
const Never Instant = 0

// ErrLate says that a write came after its until, and has changed nothing.
var ErrLate = errors.New("the write came too late")

var started = time.Now()

// Now reads this process's clock.
func Now() Instant { return Instant(time.Since(started)) }

// Check gives ErrLate once until has passed.
func (until Instant) Check() error {
	if until != Never && Now() > until {
		return ErrLate
	}
	return nil
}

// Patience is how long a call still waits for another node after its context has ended.
const Patience = 500 * time.Millisecond

// Linger gives a context that ends Patience after ctx does, or after this call if that is later.
func Linger(ctx context.Context) (context.Context, context.CancelFunc) {
	patient, cancel := context.WithCancel(context.WithoutCancel(ctx))
	unhook := context.AfterFunc(ctx, func() { time.AfterFunc(Patience, cancel) })
	return patient, func() {
		unhook()
		cancel()
	}
}
