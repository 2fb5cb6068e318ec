package wire

import (
	"context"

	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// Channel moves the bytes of large transfers to and from one node. Both calls end when ctx does, and call progress as bytes move.
type Channel interface {
	Read(ctx context.Context, t *messages.Transfer, p []byte, progress func()) error
	// Write sends no more once stop is closed. It gives nil when the server has ended the transfer, which may then be incomplete.
	Write(ctx context.Context, t *messages.Transfer, p []byte, stop <-chan struct{}, permit Permit, progress func()) error
	Close()
}

// Permit says for how long the server may store the bytes of one write.
type Permit interface {
	// Extend gives the term of bytes that are sent now.
	Extend() transfer.Term
	// Heard takes a reading of the server's clock.
	Heard(clock transfer.Instant)
	// Lengthen is for a link so slow that even a second try came late. It reports false if the permit is as long as it can be.
	Lengthen() bool
}
