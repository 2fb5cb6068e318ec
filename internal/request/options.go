package request

import (
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
)

// Options is what a caller can choose about a buffer. It is embedded wherever a request goes, so that no step copies an option by
// hand. Package actors documents each. The zero Options chooses nothing.
//
// To add an option, give it a field, a Kind and a line in take; a field in allot.proto and its lines in message.go; and a
// constructor in package actors. The table test of package tests then fails until it covers the option.
type Options struct {
	// Given says which fields the caller has chosen. A claim's defaults fill in the others, so Priority(0) differs from no Priority.
	Given Kind

	Zeroed        bool
	Uninitialized bool
	Spare         bool // the request takes only what nobody needs
	Count         ledger.Count
	Alignment     int // or 0 for the device's own
	Priority      int
	Most          int // that the buffer may grow to without a move, or 0
	Tag           string
	Owner         *actor.PID
	Stream        Stream // whose earlier work may still use the memory, or nil
}

// Kind is a set of the fields of Options.
type Kind uint16

// The kinds, named as their constructors in package actors are.
const (
	Zeroed Kind = 1 << iota
	Uninitialized
	IfSpare
	AlignedTo
	Priority
	Growable
	Tagged
	OwnedBy
	OnStream
	Counts
	unknown // a name in a message that is no option's

	EveryKind = unknown - 1
)

// ofBytes is the options that say something of a buffer's bytes, of which a count has none.
const ofBytes = Zeroed | AlignedTo | OnStream

// Stream is a queue of work on a device. A request needs only to tell one from another.
type Stream interface {
	Place() core.Place
	// Name is what reports call it.
	Name() string
}

// take copies some of the fields of from.
func (o *Options) take(from *Options, kinds Kind) {
	o.Given |= kinds
	copyIf(kinds&Zeroed, &o.Zeroed, from.Zeroed)
	copyIf(kinds&Uninitialized, &o.Uninitialized, from.Uninitialized)
	copyIf(kinds&Counts, &o.Count, from.Count)
	copyIf(kinds&IfSpare, &o.Spare, from.Spare)
	copyIf(kinds&AlignedTo, &o.Alignment, from.Alignment)
	copyIf(kinds&Priority, &o.Priority, from.Priority)
	copyIf(kinds&Growable, &o.Most, from.Most)
	copyIf(kinds&Tagged, &o.Tag, from.Tag)
	copyIf(kinds&OwnedBy, &o.Owner, from.Owner)
	copyIf(kinds&OnStream, &o.Stream, from.Stream)
}

func copyIf[T any](kind Kind, to *T, value T) {
	if kind != 0 {
		*to = value
	}
}

// Option is what an actors.AllocOption is made of, so it exports no field. It is a plain value, and costs no heap allocation.
type Option option

type option = struct{ chosen Options }

// Choose makes an Option of the one field of chosen that kind names.
func Choose(kind Kind, chosen Options) Option {
	chosen.Given = kind
	return Option{chosen}
}

// Apply sets options in their order, so the last of a kind wins.
func Apply[O ~option](to *Options, opts []O) {
	for i := range opts {
		chosen := option(opts[i]).chosen
		to.take(&chosen, chosen.Given)
	}
}

// Complete fills in a claim's defaults where the caller has chosen nothing.
func (o *Options) Complete(defaults *Options) {
	missing := defaults.Given &^ o.Given
	if missing == 0 {
		return
	}
	o.take(defaults, missing&Counts)
	if o.Count != ledger.NoCount {
		missing &^= ofBytes | Growable
	}
	o.take(defaults, missing)
}

// Without gives the options less some kinds.
func (o *Options) Without(kinds Kind) (rest Options) {
	rest.take(o, o.Given&^kinds)
	return rest
}

// IsEmpty reports that the options change nothing, unless they override a default.
func (o *Options) IsEmpty() bool {
	return o.Given == 0 || o.Given&(AlignedTo|unknown) == 0 && *o == Options{Given: o.Given}
}

// Check refuses values that no device takes.
func (o *Options) Check(place core.Place) error {
	if o.Most < 0 {
		return fmt.Errorf("%w: %v: Growable to %d bytes, which is negative", core.ErrInvalid, place, o.Most)
	}
	if o.Count != ledger.NoCount && (o.Zeroed || o.Alignment > 1 || o.Stream != nil) {
		return fmt.Errorf("%w: %v: a count has no bytes, so it cannot be Zeroed, AlignedTo or OnStream", core.ErrInvalid, place)
	}
	if o.Given&unknown != 0 {
		return fmt.Errorf("%w: %v: overrides has a name that is no option's", core.ErrInvalid, place)
	}
	if o.Stream != nil && o.Stream.Place() == (core.Place{}) {
		return fmt.Errorf("%w: %v: OnStream has the zero Stream", core.ErrInvalid, place)
	}
	if o.Given&AlignedTo == 0 {
		return nil
	}
	return CheckAlignment(place, o.Alignment)
}

// The largest page of any hardware.
const maxAlignment = 1 << 30

// CheckAlignment refuses an alignment that no device gives.
func CheckAlignment(place core.Place, alignment int) error {
	if alignment < 1 || alignment > maxAlignment || alignment&(alignment-1) != 0 {
		return fmt.Errorf("%w: %v: alignment %d is not a power of two up to %d", core.ErrInvalid, place, alignment, maxAlignment)
	}
	return nil
}
