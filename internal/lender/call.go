package lender

import (
	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/mailbox"
)

// Op says what a Call asks.
type Op uint8

const (
	opRequest Op = iota
	opFree
	opRetain
	opGive
	opAccess
	opUnpin
	opWithdraw
	opMessage
	// FirstOwnOp and those above it go to the stock, which must be an Extension.
	FirstOwnOp
)

// Call is the one message type of the mailbox: a question, and room for its answer. Calls are used again without being
// cleared, so a caller sets all that its Op reads, and a handler all that its caller reads.
type Call struct {
	Op      Op
	access  Access
	Key     ledger.Key
	Request Request
	Pin     Pin
	Err     error
	// Waiter is set if the answer comes later.
	Waiter *Waiter

	// What rarer calls need: the message of opMessage, or the *Future of opRequest.
	payload any
	sender  *actor.PID
}

// Extension is a Stock with calls of its own.
type Extension interface {
	Handle(*Call)
	// Describe gives the tag under which a live handle is reported.
	Describe(ledger.Key) string
}

// handler is the face that a Desk shows to the mailbox.
type handler Desk

func (h *handler) Receive(ctx actor.Context) {
	if r, ok := ctx.Message().(*mailbox.Record[Call]); ok {
		h.Handle(&r.Body)
	}
}

// work is a message of our own, to be run in a turn.
type work func()

func (*handler) Wrap(c *Call, message any, sender *actor.PID) {
	c.Op, c.payload, c.sender = opMessage, message, sender
}

func (h *handler) Handle(c *Call) {
	d := (*Desk)(h)
	switch c.Op {
	case opRequest:
		d.request(c)
	case opFree:
		c.Err = d.FreeCall(c)
	case opRetain:
		c.Err = d.retain(c)
	case opGive:
		c.Err = d.give(c)
	case opAccess:
		c.Pin, c.Err = d.open(c.Key, c.access)
	case opUnpin:
		d.drop(c.Pin.block)
	case opWithdraw:
		d.withdraw(c.Waiter)
	case opMessage:
		d.receive(c)
	default:
		d.stock.(Extension).Handle(c)
	}
	if d.unsettled {
		d.settle()
	}
}

// Crashed blames whoever foreign code was working for. Every such call comes before or after a change of state, never
// in the middle of one, so the books are sound and another turn can do what this one left.
func (h *handler) Crashed(c *Call, recovered any) {
	d := (*Desk)(h)
	err := fault.Crash(d.lender.Place(), recovered)
	switch {
	case d.serving != nil:
		d.Answer(d.serving, 0, err)
	case d.settling:
		d.closure.remember(err)
	case c.Op == opMessage:
		c.Err = err
		d.failMessage(c, err)
	default:
		c.Err = err
	}
	d.serving, d.settling = nil, false
	d.Post(d.Unsettle)
}
