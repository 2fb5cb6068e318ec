package wire

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/extensions"
	"google.golang.org/protobuf/proto"
)

// This file is what both ends of a connection know of their own node. Package node registers a Network as an extension of the
// actor system, so that no other package has to import gRPC.

// DefaultLease is how long a device keeps a silent client's memory, unless its node says otherwise.
const DefaultLease = 10 * time.Second

// Network is an actor system's node. Each Meet and Ask has a new TCP connection of its own, so it gets through when the
// connections that carry messages are stalled or broken.
type Network struct {
	Lease time.Duration
	// Meet checks that this node and the one at address can dial each other. Both drop their connections to any node that had
	// the other's address before.
	Meet func(ctx context.Context, address string) error
	// Ask sends a message to an actor on another node, and gives the answer. It may overtake earlier messages.
	Ask func(ctx context.Context, to *actor.PID, question proto.Message) (proto.Message, error)
	// Dial makes a channel to the node at address, and does not wait.
	Dial func(address string) (Channel, error)
}

var networkID = extensions.NextExtensionID()

// ExtensionID makes a Network an extension of an actor system.
func (*Network) ExtensionID() extensions.ExtensionID { return networkID }

// NetworkOf gives nil for a system that is no node.
func NetworkOf(system *actor.ActorSystem) *Network {
	network, _ := system.Extensions.Get(networkID).(*Network)
	return network
}

func leaseOf(system *actor.ActorSystem) time.Duration {
	if network := NetworkOf(system); network != nil {
		return network.Lease
	}
	return DefaultLease
}

// RenewalInterval is how often a client renews a lease.
func RenewalInterval(lease time.Duration) time.Duration {
	return min(max(lease/10, time.Millisecond), time.Second)
}

// LongestSilence is the silence that a partition of a given length can cause. The partition may begin just before a renewal is
// due, and the first renewal after it takes a while to come.
func LongestSilence(partition time.Duration) time.Duration {
	return max(partition, partition+2*RenewalInterval(partition)) // the sum may overflow
}
