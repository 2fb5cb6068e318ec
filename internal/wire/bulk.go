package wire

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/extensions"

	"github.com/allot/allot/messages"
)

// This file lets a link find the gRPC channel for large transfers that package node has set up. Node registers a Dialer as
// an extension of the actor system, so that no other package has to import gRPC.

// Channel moves bytes to and from one node. Both calls end when ctx does.
type Channel interface {
	// Read calls progress as bytes come.
	Read(ctx context.Context, t *messages.Transfer, p []byte, progress func()) error
	// Write takes each part of the bytes from next, which fills it, or gives false to end early. It calls progress as they are stored.
	Write(ctx context.Context, t *messages.Transfer, progress func(), next func(part []byte) bool) error
	Close()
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
