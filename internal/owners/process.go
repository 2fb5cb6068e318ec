// Package owners watches the actors that own buffers, and tells of their end.
package owners

import (
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
)

// The address of every actor whose system was not a node when it was spawned. So it does not say which system that is.
const noAddress = "nonhost"

// IsLocal reports whether a PID is not that of another node.
func IsLocal(system *actor.ActorSystem, pid *actor.PID) bool {
	return pid.Address == noAddress || pid.Address == system.Address()
}

// Find gives the process to watch for an owner, which is system.DeadLetter if it is known to have ended. An owner that
// cannot be watched is core.ErrInvalid: to take it for ended would free the buffers of a living actor.
func Find(system *actor.ActorSystem, pid *actor.PID) (actor.Process, error) {
	// A future would take our Watch for its result.
	if strings.HasPrefix(pid.Id, "future$") {
		return nil, fmt.Errorf("%w: the future %s cannot be an owner", core.ErrInvalid, pid.Id)
	}
	reached, ended := lastReached(pid)
	if reached != nil && !ended && pid.Address == noAddress {
		return reached, nil
	}
	process, found := system.ProcessRegistry.Get(pid)
	isThisNodes := pid.Address != noAddress && pid.Address == system.Address()
	if found || ended || isThisNodes {
		return process, nil
	}
	return nil, fmt.Errorf("%w: cannot watch the owner %s/%s, which is not on this actor system or has ended; "+
		"spawn the device on the owner's system, or start a node on both", core.ErrInvalid, pid.Address, pid.Id)
}

// Proto.Actor does not export these two fields, and nothing else tells apart two systems' actors of one name. The
// package's tests fail if a later version moves them.
var (
	reachedField, hasReached = reflect.TypeFor[actor.PID]().FieldByName("p")
	endedField, hasEnded     = reflect.TypeFor[actor.ActorProcess]().FieldByName("dead")
	fieldsAreKnown           = hasReached && reachedField.Type == reflect.TypeFor[*actor.Process]() &&
		hasEnded && endedField.Type == reflect.TypeFor[int32]()
)

// lastReached gives the process that a PID remembers from the last message sent through it, if any.
func lastReached(pid *actor.PID) (process actor.Process, ended bool) {
	if !fieldsAreKnown {
		return nil, false
	}
	reached := (*actor.Process)(atomic.LoadPointer((*unsafe.Pointer)(unsafe.Add(unsafe.Pointer(pid), reachedField.Offset))))
	if reached == nil {
		return nil, false
	}
	local, isActor := (*reached).(*actor.ActorProcess)
	return *reached, isActor && atomic.LoadInt32((*int32)(unsafe.Add(unsafe.Pointer(local), endedField.Offset))) == 1
}
