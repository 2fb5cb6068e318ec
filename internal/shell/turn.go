package shell

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/mailbox"
	"github.com/allot/allot/internal/request"
)

// This file is one turn of an actor: every typed call and every message arrives at Handle as a call.
//
// A turn has three parts. If leases are out, it either serves the call beside them or recalls them. Then it runs the call's
// op. Last it settles, which serves whichever waiters the op has made room for. So the handler of a Free only frees, and
// never has to think of who is waiting.

type op uint8

const (
	opRequest op = iota
	opFree
	opRetain
	opGive
	opOpen
	opUnpin
	opCleared
	opWithdraw
	opClose
	opCustom
	opWork
	opLightWork // opWork that itself recalls what it needs of the leases
	opMessage
)

// A call is the one message type of the mailbox: a question, and room for its answer. Calls are used again without being
// cleared, so a caller sets all that its op reads, and a handler all that its caller reads.
type call struct {
	op       op
	access   handle.Access   // opOpen
	ref      handle.Ref      // opOpen
	block    ledger.BlockID  // opUnpin, opCleared
	key      ledger.Key      // the handle that the call is about, and the one that it answers with
	stack    callstack.Stack // opFree, opRetain
	owner    *actor.PID      // opGive
	finished bool            // opCleared, and the answer to opClose
	err      error

	scope   *Scope          // opRequest, opClose, opMessage
	request request.Request // opRequest
	future  *futureReply    // opRequest, if the caller does not block
	blocked *blockedCall    // set by opRequest and opCustom, if a caller that blocks must wait
	heir    *blockedCall    // set by opFree, if it has handed the buffer to a waiter; key is then that waiter's handle
	waiter  *lending.Waiter // opWithdraw
	pin     handle.Pin      // the answer to opOpen
	custom  Custom
	work    work

	message any // opMessage
	sender  *actor.PID
}

// isPlain reports that an opRequest is the simplest there is: one buffer with no options, of the actor itself, for a caller that
// blocks.
func (c *call) isPlain() bool { return c.future == nil && c.scope.isRoot() && c.request.IsPlain() }

// work is a message of our own, to be run in a turn.
type work func()

// send runs a call's turn, and leaves the answer in c. It copies the call twice, so the hottest calls fill the mailbox's
// record themselves.
func (a *Actor) send(c *call) {
	r := a.box.Begin()
	r.Body = *c
	a.box.Run(r)
	*c = r.Body
	a.box.End(r)
}

// handler is an Actor as a mailbox.Handler.
type handler Actor

func (h *handler) Receive(ctx actor.Context) {
	if r, ok := ctx.Message().(*mailbox.Record[call]); ok {
		h.Handle(&r.Body)
	}
}

func (h *handler) Deliver(message any, sender *actor.PID) {
	h.protocol.Deliver(&h.root, message, sender)
}

func (h *handler) Undelivered(to *actor.PID, message any) { h.protocol.Undelivered(to, message) }

// A scopedMessage is one that was sent to a share or claim.
type scopedMessage struct {
	to      *Scope
	message any
}

func (h *handler) Wrap(c *call, message any, sender *actor.PID) {
	switch m := message.(type) {
	case work:
		c.op, c.work = opWork, m
	case scopedMessage:
		c.op, c.scope, c.message, c.sender = opMessage, m.to, m.message, sender
	default:
		c.op, c.scope, c.message, c.sender, c.work = opMessage, &h.root, message, sender, nil
	}
}

func (h *handler) Handle(c *call) {
	s := &h.state
	if s.Hits != nil {
		h.recallHits(c)
	}
	if s.leases.Any() && h.besideLeases(c) {
		return
	}
	if h.config.IsExhausted != nil && h.besideLine(c) {
		return
	}
	if h.run(c) {
		s.settle()
	}
}

// run does a call's op, and reports whether that may have changed a budget.
func (h *handler) run(c *call) (changed bool) {
	s := &h.state
	switch c.op {
	case opRequest:
		if h.wantsLease() && h.lease(c) {
			break
		}
		var mustPark bool
		c.key, mustPark, c.err = c.scope.budget.Request(&c.request)
		if mustPark {
			(*Actor)(h).park(c)
		}
	case opFree:
		c.err = s.Books.Free(c.key, c.stack)
	case opRetain:
		c.key, c.err = s.Books.Retain(c.key, request.Owner{}, c.stack)
	case opGive:
		c.key, c.err = s.Books.Give(c.key, request.Owner{PID: c.owner})
	case opOpen:
		return h.open(c)
	case opUnpin:
		return h.unpin(c)
	case opCleared:
		s.Books.EndClearing(c.block, c.finished)
		s.Books.Unpin(c.block)
	case opWithdraw:
		s.Waiters.Withdraw(c.waiter, time.Now())
	case opClose:
		c.scope.budget.BeginClose()
		c.finished = c.scope.budget.Phase == admission.Closed
	case opCustom:
		c.err = c.custom.handler.Run(&c.custom)
		if c.custom.WaitIn != nil {
			c.blocked = (*Actor)(h).newBlockedCall(time.Now())
			s.Waiters.ParkIn(c.custom.WaitIn, &c.blocked.waiter)
		}
	case opWork, opLightWork:
		c.work()
	case opMessage:
		h.protocol.Receive(&c.scope.budget, c.message, c.sender)
	}
	return true
}

// open and unpin report whether they may have changed a budget. Most do not, and their turns skip settling, which is slow while
// many requests wait.
func (h *handler) open(c *call) (changed bool) {
	books := &h.state.Books
	used, parked := books.Root.Figures().Used, books.Queue.Len()
	c.pin, c.err = h.state.Blocks.Open(c.ref, c.access)
	return c.err != nil || used != books.Root.Figures().Used || parked != books.Queue.Len()
}

func (h *handler) unpin(c *call) (changed bool) {
	books := &h.state.Books
	used := books.Root.Figures().Used
	books.Unpin(c.block)
	return used != books.Root.Figures().Used || books.HasSpent() || h.state.Waiters.HasUnpinned() || books.Root.Refusal != nil
}

// Crashed handles a panic of foreign code, such as a user's allocator. The error goes to the request that the code was
// working for, or to Close if there is none. Foreign code is called before or after a change of state, never in the middle
// of one, so the books are sound, and the empty turn posted here settles what this turn left.
func (h *handler) Crashed(c *call, recovered any) {
	s := &h.state
	err := fault.Crash(h.config.Place, recovered)
	switch {
	case s.Waiters.FailAttempt(err, time.Now()):
	case s.settling:
		s.Remember(err)
	case c.op == opMessage:
		h.protocol.Crashed(&c.scope.budget, c.message, c.sender, err)
	default:
		c.err = err
	}
	s.settling = false
	(*Actor)(h).Post(func() {})
}
