package request

import "github.com/asynkron/protoactor-go/actor"

// Option is one choice about a request. It is a plain value, so that it costs no allocation.
type Option option

type option = struct {
	kind      optionKind
	alignment int
	priority  int
	tag       string
	owner     *actor.PID
}

type optionKind uint8

const (
	zeroed optionKind = iota + 1
	aligned
	tagged
	owned
	prioritized
)

// Zeroed is actors.Zeroed.
func Zeroed() Option { return Option{kind: zeroed} }

// AlignedTo is actors.AlignedTo.
func AlignedTo(n int) Option { return Option{kind: aligned, alignment: n} }

// Tagged is actors.Tagged.
func Tagged(tag string) Option { return Option{kind: tagged, tag: tag} }

// OwnedBy is actors.OwnedBy.
func OwnedBy(owner *actor.PID) Option { return Option{kind: owned, owner: owner} }

// Priority is actors.Priority.
func Priority(n int) Option { return Option{kind: prioritized, priority: n} }

// Apply sets options.
func Apply[O ~option](r *Request, opts []O) {
	for i := range opts {
		switch o := option(opts[i]); o.kind {
		case zeroed:
			r.Zeroed = true
		case aligned:
			r.Alignment = o.alignment
		case tagged:
			r.Note.Tag = o.tag
		case prioritized:
			r.Priority = o.priority
		case owned:
			r.Owner.PID = o.owner
		}
	}
}
