package request

import (
	"cmp"
	"strings"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/messages"
)

// This file is the one conversion of Options to and from a message.

// Message is a message that asks for buffers, or makes a claim. They all name their fields for options alike.
type Message interface {
	proto.Message
	GetZeroed() bool
	GetUninitialized() bool
	GetIfSpare() bool
	GetCountOnly() bool
	GetCountNative() bool
	GetAlignment() int64
	GetPriority() int64
	GetGrowable() int64
	GetTag() string
	GetOwner() *actor.PID
	GetOverrides() []string
}

// fieldNames has the name of each Kind in a message's overrides. A stream has no field, and a message can only decline a claim's.
var fieldNames = map[string]Kind{
	"zeroed": Zeroed, "uninitialized": Uninitialized, "if_spare": IfSpare, "alignment": AlignedTo, "priority": Priority,
	"growable": Growable, "tag": Tagged, "owner": OwnedBy, "stream": OnStream, "count_only": Counts, "count_native": Counts,
}

// OptionsOf reads the options of a message. Those count as given that are not zero, or that its overrides name.
func OptionsOf(m Message) Options {
	o := Options{
		Zeroed: m.GetZeroed(), Uninitialized: m.GetUninitialized(), Spare: m.GetIfSpare(), Alignment: int(m.GetAlignment()),
		Priority: int(m.GetPriority()), Most: int(m.GetGrowable()), Tag: m.GetTag(), Owner: m.GetOwner(),
	}
	if m.GetCountNative() {
		o.Count = ledger.NativeCount
	} else if m.GetCountOnly() {
		o.Count = ledger.HeapCount
	}
	o.Given = ifSet(Counts, o.Count) | ifSet(Zeroed, o.Zeroed) | ifSet(Uninitialized, o.Uninitialized) | ifSet(IfSpare, o.Spare) | ifSet(AlignedTo, o.Alignment) |
		ifSet(Priority, o.Priority) | ifSet(Growable, o.Most) | ifSet(Tagged, o.Tag) | ifSet(OwnedBy, o.Owner)
	for _, name := range m.GetOverrides() {
		o.Given |= cmp.Or(fieldNames[name], unknown)
	}
	if o.Given&AlignedTo != 0 && o.Alignment == 0 {
		o.Alignment = 1 // a message says 0 for the device's own
	}
	return o
}

func ifSet[T comparable](kind Kind, value T) Kind {
	var zero T
	if value == zero {
		return 0
	}
	return kind
}

// WithOptions writes options into a message, and returns that.
func WithOptions[M Message](m M, o *Options) M {
	if o.Given == 0 {
		return m
	}
	fields := &messages.Alloc{
		Zeroed: o.Zeroed, Uninitialized: o.Uninitialized, IfSpare: o.Spare, Alignment: int64(o.Alignment),
		Priority: int64(o.Priority), Growable: int64(o.Most), Tag: strings.ToValidUTF8(o.Tag, "\uFFFD"), Owner: o.Owner,
		CountOnly: o.Count == ledger.HeapCount, CountNative: o.Count == ledger.NativeCount,
	}
	zeroButGiven := o.Given &^ OptionsOf(fields).Given
	for name, kind := range fieldNames {
		if zeroButGiven&kind != 0 {
			fields.Overrides = append(fields.Overrides, name)
		}
	}
	to := m.ProtoReflect()
	for field, value := range fields.ProtoReflect().Range {
		to.Set(to.Descriptor().Fields().ByName(field.Name()), value)
	}
	return m
}
