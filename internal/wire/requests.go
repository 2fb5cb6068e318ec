package wire

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/owners"
	"github.com/allot/allot/internal/request"
)

// A parkedRequest is the lending.Reply of a message.
type parkedRequest struct {
	server   *Server
	from     Asker
	waiter   lending.Waiter
	withID   line.Entry[*parkedRequest] // senders may leave every id 0
	deadline *time.Timer
	gaveUp   error
}

type askerID struct {
	address, name string
	id            uint64
}

func (a Asker) key() askerID { return askerID{a.PID.Address, a.PID.Id, a.ID} }

// Asking is what all messages that ask for buffers have.
type Asking interface {
	GetZeroed() bool
	GetTag() string
	GetOwner() *actor.PID
	GetPriority() int64
}

// RequestOf gives that part of a request.
func RequestOf(m Asking) request.Request {
	return request.Request{
		Alignment: 1, Zeroed: m.GetZeroed(), Note: ledger.Note{Tag: m.GetTag()},
		Owner: request.Owner{PID: m.GetOwner()}, Priority: int(m.GetPriority()),
	}
}

// Request serves a message that asks for a buffer, through a connection unless that is 0.
func (s *Server) Request(from Asker, r request.Request, wait *durationpb.Duration, connection uint64) {
	if from.PID == nil {
		return
	}
	var err error
	r.Owner, err = s.ownerOn(connection, r.Owner.PID)
	if err != nil {
		s.Conclude(from, err)
		return
	}
	if connection != 0 || !owners.IsLocal(s.actor.Config().System, from.PID) {
		r.Zeroed = true // another node never sees an earlier holder's bytes
	}
	patience := wait.AsDuration()
	r.Wait = patience != 0
	s.request = r
	switch key, mustPark, err := s.state.Waiters.Request(&s.request); {
	case err != nil:
		s.Conclude(from, err)
	case mustPark:
		s.park(from, &s.request, patience)
	default:
		s.grant(from, &s.request, key)
	}
}

func (s *Server) park(from Asker, r *request.Request, patience time.Duration) {
	p := &parkedRequest{server: s, from: from}
	p.waiter.Request, p.waiter.Reply = *r, p
	s.state.Waiters.Park(&p.waiter, time.Now())
	if s.parked[from.key()] == nil {
		s.parked[from.key()] = new(line.Line[*parkedRequest])
	}
	s.parked[from.key()].Join(&p.withID, p)
	if patience > 0 {
		p.deadline = time.AfterFunc(patience, func() {
			s.actor.Post(func() { p.giveUp(context.DeadlineExceeded) })
		})
	}
}

func (s *Server) cancel(from Asker) {
	if from.PID == nil {
		return
	}
	if withID := s.parked[from.key()]; withID != nil {
		withID.Oldest().Value.giveUp(context.Canceled)
	}
}

func (p *parkedRequest) giveUp(reason error) {
	p.gaveUp = reason
	p.server.state.Waiters.Withdraw(&p.waiter, time.Now())
}

func (*parkedRequest) Abandoned() bool { return false }

func (p *parkedRequest) Answer(key ledger.Key, err error) {
	s := p.server
	if p.deadline != nil {
		p.deadline.Stop()
	}
	if p.withID.Line().Len() == 1 {
		delete(s.parked, p.from.key())
	}
	p.withID.Leave()
	if err != nil {
		s.Conclude(p.from, request.Because(err, p.gaveUp))
	} else {
		s.grant(p.from, &p.waiter.Request, key)
	}
}
