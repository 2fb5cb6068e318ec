package owners

import (
	"cmp"
	"fmt"
	"reflect"
	"sync/atomic"
	"unsafe"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/mailbox"
)

// This file reads Proto.Actor's private fields, and no other file does.
//
// The problem: Proto.Actor keeps private all that tells namesakes apart, and the program chooses the version of Proto.Actor.
//
// The rule: a field is found by its name and read only if it has the type that we expect. An owner that depends on any other
// field is refused with an error that names the field. So the owner never holds a buffer that a wrong guess could free.

// fieldNames names the private fields that we read.
type fieldNames struct {
	reached string // of a PID: the process that its last message reached
	ended   string // of an ActorProcess: 1 once it has been stopped
	mailbox string // of an ActorProcess
	invoker string // of a mailbox: the actor's context
	self    string // of an actor's context: the PID that Spawn and Self give
}

// A layout says where the linked version of Proto.Actor keeps the fields.
type layout struct {
	names              fieldNames
	reachedAt, endedAt uintptr
	moved              error // the offsets are unknown, so lastReached must not be called
}

var private = findLayout(fieldNames{reached: "p", ended: "dead", mailbox: "mailbox", invoker: "invoker", self: "self"})

func findLayout(names fieldNames) layout {
	reachedAt, reachedMoved := offsetOf[*actor.Process](reflect.TypeFor[actor.PID](), names.reached)
	endedAt, endedMoved := offsetOf[int32](reflect.TypeFor[actor.ActorProcess](), names.ended)
	return layout{names: names, reachedAt: reachedAt, endedAt: endedAt, moved: cmp.Or(reachedMoved, endedMoved)}
}

// offsetOf finds a struct's own field of type T. A field of an embedded struct will not do, as its offset is within that struct.
func offsetOf[T any](holder reflect.Type, name string) (uintptr, error) {
	field, found := holder.FieldByName(name)
	if want := reflect.TypeFor[T](); !found || field.Type != want || len(field.Index) != 1 {
		return 0, fmt.Errorf("%w: cannot watch owners with this version of Proto.Actor, whose %v has no field %s of type %v; "+
			"upgrade allot, or use the version of Proto.Actor in allot's go.mod", core.ErrInvalid, holder, name, want)
	}
	return field.Offset, nil
}

// lastReached gives the process that a PID remembers from the last message sent through it, if any, and whether
// that process has been stopped.
func (l *layout) lastReached(pid *actor.PID) (process actor.Process, ended bool) {
	reached := (*actor.Process)(atomic.LoadPointer((*unsafe.Pointer)(unsafe.Add(unsafe.Pointer(pid), l.reachedAt))))
	if reached == nil {
		return nil, false
	}
	local, isActor := (*reached).(*actor.ActorProcess)
	return *reached, isActor && atomic.LoadInt32((*int32)(unsafe.Add(unsafe.Pointer(local), l.endedAt))) == 1
}

// The packages whose structs peek may read. A custom mailbox or process may change its fields at any time.
var (
	protoActorPackage = reflect.TypeFor[actor.PID]().PkgPath()
	mailboxPackage    = reflect.TypeFor[mailbox.Record[int]]().PkgPath()
)

// selfOf gives the pointer that Spawn and Self give for a process, by way of its mailbox and that mailbox's invoker, which is the
// actor's context. It gives nil for a custom mailbox or process, and for a router, which does not keep its pointer.
func (l *layout) selfOf(process actor.Process) (*actor.PID, error) {
	if _, isActor := process.(*actor.ActorProcess); !isActor {
		return nil, nil
	}
	itsMailbox, mailboxMoved := peek[actor.Mailbox](reflect.ValueOf(process), l.names.mailbox)
	box := reflect.ValueOf(itsMailbox)
	if box.Kind() == reflect.Struct && box.Type().PkgPath() == mailboxPackage {
		box = box.FieldByName("m") // allot's own actors show Proto.Actor an adapter of their mailbox
	}
	invoker, invokerMoved := peek[actor.MessageInvoker](box, l.names.invoker)
	self, selfMoved := peek[*actor.PID](reflect.ValueOf(invoker), l.names.self)
	return self, cmp.Or(mailboxMoved, invokerMoved, selfMoved)
}

// peek copies a private field of the struct that holder points to. It gives nil if holder is nil or of another package, and an
// error if the struct has no such field of type T.
//
// Spawn registers an actor before it sets these fields, and offers nothing to wait on, so a namesake's PID can lead here while
// they are being set. That is harmless, and so is hidden from the race detector: each field is set once, from nil, and Go reads
// a word whole. So the copy is right, or nil, or an interface that holds a nil pointer; and the last two end in a refusal.
//
//go:norace
func peek[T any](holder reflect.Value, name string) (value T, moved error) {
	object := reflect.Indirect(holder)
	if !object.CanAddr() || object.Kind() != reflect.Struct {
		return value, nil
	}
	if from := object.Type().PkgPath(); from != protoActorPackage && from != mailboxPackage {
		return value, nil
	}
	offset, moved := offsetOf[T](object.Type(), name)
	if moved != nil {
		return value, moved
	}
	return *(*T)(unsafe.Add(object.Addr().UnsafePointer(), offset)), nil
}
