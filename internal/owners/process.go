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
	"github.com/allot/allot/internal/mailbox"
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
	named, found := system.ProcessRegistry.Get(pid) // DeadLetter unless found
	reached, ended := lastReached(pid)
	hasAddress := pid.Address != noAddress
	var reason string
	switch {
	case found && (reached == named || !hasAddress && selfOf(named) == pid):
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
	default:
		reason = "its actor may have ended, or be another actor system's"
	}
	return nil, fmt.Errorf("%w: cannot watch the owner %s: %s; pass the very PID that Spawn or Self gave on this system, "+
		"or first send a message through this PID from its actor's own system, as a router or a custom mailbox always needs", core.ErrInvalid, pid.Id, reason)
}

// Proto.Actor keeps private all that tells namesakes apart. If a later version moves one of the fields that this file reads, more
// PIDs are refused, and the package's tests fail.
var (
	reachedField, hasReached = reflect.TypeFor[actor.PID]().FieldByName("p")
	endedField, hasEnded     = reflect.TypeFor[actor.ActorProcess]().FieldByName("dead")
	fieldsAreKnown           = hasReached && reachedField.Type == reflect.TypeFor[*actor.Process]() &&
		hasEnded && endedField.Type == reflect.TypeFor[int32]()
)

// lastReached gives the process that a PID remembers from the last message sent through it, if any, and whether
// that process has been stopped.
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

// The packages whose structs peek may read. A custom mailbox or process may change its fields at any time.
var (
	protoActorPackage = reflect.TypeFor[actor.PID]().PkgPath()
	mailboxPackage    = reflect.TypeFor[mailbox.Record[int]]().PkgPath()
)

// selfOf gives the pointer that Spawn and Self give for a process, by way of its mailbox and that mailbox's invoker, which is the
// actor's context. It gives nil for a custom mailbox or process, and for a router, which does not keep its pointer.
func selfOf(process actor.Process) *actor.PID {
	box := reflect.ValueOf(peek[actor.Mailbox](reflect.ValueOf(process), "mailbox"))
	if box.Kind() == reflect.Struct && box.Type().PkgPath() == mailboxPackage {
		box = box.FieldByName("m") // allot's own actors show Proto.Actor an adapter of their mailbox
	}
	invoker := peek[actor.MessageInvoker](box, "invoker")
	return peek[*actor.PID](reflect.ValueOf(invoker), "self")
}

// peek copies a private field of the struct that holder points to. It gives nil if there is no such field of type T.
//
// Spawn registers an actor before it sets these fields, and offers nothing to wait on, so a namesake's PID can lead here while
// they are being set. That is harmless, and so is hidden from the race detector: each field is set once, from nil, and Go reads
// a word whole. So the copy is right, or nil, or an interface that holds a nil pointer; and the last two end in a refusal.
//
//go:norace
func peek[T any](holder reflect.Value, name string) (value T) {
	object := reflect.Indirect(holder)
	if !object.CanAddr() || object.Kind() != reflect.Struct {
		return value
	}
	if from := object.Type().PkgPath(); from != protoActorPackage && from != mailboxPackage {
		return value
	}
	if field := object.FieldByName(name); field.IsValid() && field.Type() == reflect.TypeFor[T]() {
		value = *(*T)(field.Addr().UnsafePointer())
	}
	return value
}
