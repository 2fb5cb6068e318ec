// Package owners watches the actors that own buffers, and tells of their end.
package owners

import (
	"fmt"
	"strings"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
)

// This file decides which actor a PID means.
//
// The problem: every actor system numbers its actors $1, $2 and so on, and a system that is no node gives them no address. So
// two systems in one process have actors with equal PIDs: namesakes. To watch the wrong one frees a living actor's buffers.
//
// The rule: a PID with no address is never taken by its name alone. Either it is the very pointer that Spawn and Self give for
// this system's actor, or it has carried a message, and so remembers the process that it reached. Any other is refused.
//
// For example, the systems "here" and "there" each spawn a $1, and the device is on "here". The PID from here's Spawn is an
// owner. A copy of it is refused, and so is the PID from there's Spawn. After there.Root.Send(pid, m), that PID is an owner too,
// and the device watches the actor of "there".

// noAddress is the address of every actor whose system was not a node when the actor was spawned.
const noAddress = "nonhost"

// IsLocal reports whether a PID is not that of another node.
func IsLocal(system *actor.ActorSystem, pid *actor.PID) bool {
	return pid.Address == noAddress || pid.Address == system.Address()
}

// Find gives the process to watch for an owner, which is system.DeadLetter if the owner is known to have ended. A PID whose actor
// is not certain is core.ErrInvalid: a wrong guess would free the buffers of a living actor.
func Find(system *actor.ActorSystem, pid *actor.PID) (actor.Process, error) {
	// A future would take our Watch for its result.
	if strings.HasPrefix(pid.Id, "future$") {
		return nil, fmt.Errorf("%w: the future %s cannot be an owner", core.ErrInvalid, pid.Id)
	}
	if private.moved != nil {
		return nil, private.moved
	}
	named, found := system.ProcessRegistry.Get(pid) // DeadLetter unless found
	reached, ended := private.lastReached(pid)
	hasAddress := pid.Address != noAddress
	var self *actor.PID
	var selfMoved error
	if found && reached != named && !hasAddress {
		self, selfMoved = private.selfOf(named)
	}
	var reason string
	switch {
	case found && (reached == named || self == pid):
		return named, nil
	case found && ended && IsLocal(system, pid):
		// The caller may mean the actor that ended, or the one to which the PID's next message would go.
		reason = "its actor has ended, and another has the same name"
	case ended || hasAddress && (found || pid.Address == system.Address()):
		return named, nil
	case hasAddress:
		return nil, fmt.Errorf("%w: cannot watch the owner %s/%s, which is on another node; start a node on this actor system too", core.ErrInvalid, pid.Address, pid.Id)
	case reached != nil:
		return reached, nil
	case selfMoved != nil:
		// Only a refusal is reworded: Use takes an error that follows a passed Check for the owner's end.
		return nil, selfMoved
	default:
		reason = "its actor may have ended, or be another actor system's"
	}
	return nil, fmt.Errorf("%w: cannot watch the owner %s: %s; pass the very PID that Spawn or Self gave on this system, "+
		"or first send a message through this PID from its actor's own system, as a router or a custom mailbox always needs", core.ErrInvalid, pid.Id, reason)
}
