package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/owners"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/timers"
)

// A parkedRequest is a message that waits. It is the lending.Reply that turns the end of the wait into an answer.
type parkedRequest struct {
	server   *Server
	from     Asker
	waiter   lending.Waiter
	withID   line.Entry[canceller]
	deadline timers.Timer
	tie      tie
	gaveUp   error
	isGrant  bool // its answer is buffers, and not Done
}

// Request serves a message that asks for a buffer, through a connection unless that is 0.
func (s *Server) Request(from Asker, r request.Request, wait *durationpb.Duration, connection uint64) {
	if from.PID == nil {
		return
	}
	var err error
	r.Via, err = s.Via(connection)
	if len(r.Tag) > shortTag {
		err = cmp.Or(err, s.CheckText(from, r.Tag))
	}
	if err != nil {
		s.Conclude(from, err)
		return
	}
	if from.Budget.Complete(&r); r.Count == ledger.NoCount && s.mustZeroFor(from, connection) {
		r.Zeroed, r.Given = true, r.Given|request.Zeroed
	}
	patience := wait.AsDuration()
	r.Wait = patience != 0
	s.request = r
	switch key, mustPark, err := from.Budget.Request(&s.request); {
	case err != nil:
		s.Conclude(from, err)
	case mustPark:
		s.park(from, &s.request, patience)
	default:
		s.grant(from, &s.request, key)
	}
}

// IsRemote reports whether a message came from another node.
func (s *Server) IsRemote(from Asker) bool {
	return from.PID != nil && !owners.IsLocal(s.config.System, from.PID)
}

// mustZeroFor reports whether a buffer must be cleared for its asker. Another node must never see an earlier holder's
// bytes.
func (s *Server) mustZeroFor(from Asker, connection uint64) bool {
	return connection != 0 || s.IsRemote(from)
}

func (s *Server) park(from Asker, r *request.Request, patience time.Duration) {
	p := &parkedRequest{server: s, from: from, isGrant: true}
	p.waiter.Reply = p
	from.Budget.Park(&p.waiter, r, time.Now())
	s.parkedTags += len(r.Tag)
	if r.Who().Group == 0 { // otherwise its owner ends with the connection
		p.tie = s.tieTo(r.Via, p)
	}
	p.allowToGiveUp(patience)
}

// Await serves a message that may wait for something other than a buffer, through a connection unless that is 0. park must answer the
// waiter, or park it.
func (s *Server) Await(from Asker, connection uint64, wait *durationpb.Duration, park func(*lending.Waiter)) {
	via, err := s.Via(connection)
	if err != nil {
		s.Conclude(from, err)
		return
	}
	p := &parkedRequest{server: s, from: from}
	p.tie = s.tieTo(via, p)
	s.await(p, wait, park)
}

// AwaitHandle is Await for a message that is answered by a handle, whose size park must set in the waiter's Request.
func (s *Server) AwaitHandle(from Asker, wait *durationpb.Duration, park func(*lending.Waiter)) {
	s.await(&parkedRequest{server: s, from: from, isGrant: true}, wait, park)
}

func (s *Server) await(p *parkedRequest, wait *durationpb.Duration, park func(*lending.Waiter)) {
	p.waiter.Reply = p
	park(&p.waiter)
	if wait.AsDuration() == 0 {
		p.giveUp(context.DeadlineExceeded)
	} else if p.waiter.Parked() {
		p.allowToGiveUp(wait.AsDuration())
	}
}

// allowToGiveUp lets Cancel find the request, and starts its timer.
func (p *parkedRequest) allowToGiveUp(patience time.Duration) {
	p.server.cancellable.add(p.from, &p.withID, p)
	if patience > 0 {
		p.server.state.Timers.Set(&p.deadline, patience, func() { p.giveUp(context.DeadlineExceeded) })
	}
}

func (p *parkedRequest) cancel() { p.giveUp(context.Canceled) }

func (p *parkedRequest) giveUp(reason error) {
	p.gaveUp = reason
	p.server.state.Waiters.Withdraw(&p.waiter, time.Now())
}

// asWaitEnded makes the error of a wait that was cancelled, or ran out of time, match core.ErrOutOfMemory too. The protocol's
// codes for those two ends mean both.
func asWaitEnded(err error) error {
	if (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)) && !errors.Is(err, core.ErrOutOfMemory) {
		return fmt.Errorf("%w: %w", core.ErrOutOfMemory, err)
	}
	return err
}

func (*parkedRequest) Abandoned() bool { return false }

func (p *parkedRequest) Answer(key ledger.Key, err error) {
	s := p.server
	s.parkedTags -= len(p.waiter.Request.Tag)
	p.deadline.Stop()
	s.untie(p.tie)
	s.cancellable.remove(p.from, &p.withID)
	err = asWaitEnded(request.Because(err, p.gaveUp))
	if err != nil || !p.isGrant {
		s.Conclude(p.from, err)
	} else {
		s.grant(p.from, &p.waiter.Request, key)
	}
}
