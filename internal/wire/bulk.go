package wire

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/extensions"

	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// This file lets a link find the gRPC channel for large transfers that package node has set up. Node registers a Dialer as
// an extension of the actor system, so that no other package has to import gRPC.

// Channel moves bytes to and from one node. Both calls end when ctx does, and call progress as bytes move.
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

// Dialer makes channels, and does not wait.
type Dialer func(address string) (Channel, error)

var extensionID = extensions.NextExtensionID()

// ExtensionID makes a Dialer an extension of an actor system.
func (Dialer) ExtensionID() extensions.ExtensionID { return extensionID }

// DialerOf gives nil for a system that has none.
func DialerOf(system *actor.ActorSystem) Dialer {
	dialer, _ := system.Extensions.Get(extensionID).(Dialer)
	return dialer
}
