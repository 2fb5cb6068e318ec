package request

import (
	"cmp"

	"github.com/asynkron/protoactor-go/actor"
)

// Option is one choice about a request. It is a plain value, so that it costs no allocation.
type Option option

type option = struct {
	kind   optionKind
	number int
	tag    string
	owner  *actor.PID
	stream Stream
}

type optionKind uint8

const (
	zeroed optionKind = iota + 1
	aligned
	tagged
	owned
	prioritized
	spare
	growable
	onStream
)

// Zeroed is actors.Zeroed.
func Zeroed() Option { return Option{kind: zeroed} }

// AlignedTo is actors.AlignedTo.
func AlignedTo(n int) Option { return Option{kind: aligned, number: n} }

// Tagged is actors.Tagged.
func Tagged(tag string) Option { return Option{kind: tagged, tag: tag} }

// OwnedBy is actors.OwnedBy.
func OwnedBy(owner *actor.PID) Option { return Option{kind: owned, owner: owner} }

// Priority is actors.Priority.
func Priority(n int) Option { return Option{kind: prioritized, number: n} }

// IfSpare is actors.IfSpare.
func IfSpare() Option { return Option{kind: spare} }

// Growable is actors.Growable.
func Growable(most int) Option { return Option{kind: growable, number: most} }

// OnStream is actors.OnStream.
func OnStream(s Stream) Option { return Option{kind: onStream, stream: s} }

// Defaults is the options of a claim, which its requests begin with.
type Defaults struct {
	Tag                       string
	Owner                     *actor.PID
	Stream                    Stream
	Alignment, Priority, Most int
	Zeroed, Spare             bool
}

// DefaultsOf gives the options that are set in r.
func DefaultsOf(r *Request) Defaults {
	return Defaults{r.Note.Tag, r.Owner.PID, r.Stream, r.Alignment, r.Priority, r.Most, r.Zeroed, r.Spare}
}

// Fill sets the options that r does not have.
func (d *Defaults) Fill(r *Request) {
	r.Note.Tag, r.Owner.PID, r.Priority = cmp.Or(r.Note.Tag, d.Tag), cmp.Or(r.Owner.PID, d.Owner), cmp.Or(r.Priority, d.Priority)
	r.Zeroed, r.Spare, r.Most = r.Zeroed || d.Zeroed, r.Spare || d.Spare, cmp.Or(r.Most, d.Most)
	if r.Stream == nil {
		r.Stream = d.Stream
	}
	if r.Alignment == 1 {
		r.Alignment = max(d.Alignment, 1)
	}
}

// Apply sets options.
func Apply[O ~option](r *Request, opts []O) {
	for i := range opts {
		switch o := option(opts[i]); o.kind {
		case zeroed:
			r.Zeroed = true
		case aligned:
			r.Alignment = o.number
		case tagged:
			r.Note.Tag = o.tag
		case prioritized:
			r.Priority = o.number
		case growable:
			r.Most = o.number
		case onStream:
			r.Stream = o.stream
		case spare:
			r.Spare = true
		case owned:
			r.Owner.PID = o.owner
		}
	}
}

// Begin sets the options of a request that has none yet. Nil Defaults set nothing.
func (d *Defaults) Begin(r *Request) {
	if d != nil {
		d.Fill(r)
	}
}
