package wire

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/messages"
)

// This file serves clients that have mapped the device's file, and so copy bytes by themselves. Locate tells a client where
// a buffer is in the file, once earlier work on the buffer has ended. It can also pin the block until an Unpin, so that a
// Free during the client's copy does not let the memory be lent again.

func (s *Server) locate(from Asker, m *messages.Locate) {
	ref, err := from.Budget.Resolve(m.GetHandle())
	file, access := s.config.File, handle.ToRead
	if file == nil || ref.Key() == 0 {
		err = cmp.Or(err, fmt.Errorf("%w: %v: the buffer is in no file", core.ErrInvalid, s.state.Books.Place))
	}
	if m.GetForWriting() {
		access = handle.ToUse
		if m.GetPin() {
			access = handle.ToWrite
		}
	}
	via, viaErr := s.Via(m.GetConnection())
	err = cmp.Or(err, viaErr)
	if err == nil && via.PID != nil {
		s.noteLocate(via, ref.Key())
	}
	var pin handle.Pin
	if err == nil && from.PID != nil {
		pin, err = s.state.Blocks.Open(ref, access)
	}
	if err != nil || from.PID == nil {
		s.Conclude(from, err)
		return
	}
	answer := func(err error) {
		s.located(from, m, ref, pin, err)
		s.state.Books.Unpin(pin.Block)
	}
	if pin.IsReady() {
		answer(nil)
		return
	}
	s.state.Blocks.Outside(from.party(), func() error { return pin.Wait(context.Background()) }, answer)
}

func (s *Server) located(from Asker, m *messages.Locate, ref handle.Ref, pin handle.Pin, err error) {
	offset, found := s.config.File.FileOffset(pin.Addr)
	if !found {
		err = cmp.Or(err, fmt.Errorf("%w: %v: adopted memory is not in the device's file", core.ErrInvalid, ref.Place()))
	}
	answer := &messages.Located{Id: from.ID, Offset: offset}
	owner, ownerErr := s.Via(m.GetConnection())
	err = cmp.Or(err, ownerErr)
	if err == nil && m.GetPin() {
		owner.PID = cmp.Or(owner.PID, from.PID)
		answer.Pin, err = s.pinFor(owner, pin.Block)
	}
	s.replyOrFail(from, answer, err)
}

// pins has the blocks that clients are copying through a mapping. Each pin is parked as a waiter. One that came through a
// connection waits in the line of its mapping, and ends with that. Any other waits here, and ends with its sender.
type pins struct {
	waiting line.Line[*lending.Waiter]
	byToken map[uint64]*lending.Waiter
}

func (s *Server) pinFor(owner request.Owner, block ledger.BlockID) (token uint64, _ error) {
	books := &s.state.Books
	if err := books.CheckOwner(owner); err != nil {
		return 0, err
	}
	if err := s.transfers.admit(books.Place, 0); err != nil {
		return 0, err
	}
	token = rand.Uint64() | 1
	books.Ledger.Pin(block)
	m := s.mappings.byToken[owner.Group]
	w := &lending.Waiter{Reply: lending.OnAnswer(func() {
		if m != nil {
			s.mappings.countPin(m, block, -1)
		}
		delete(s.pins.byToken, token)
		s.transfers.end(0)
		books.Unpin(block)
	})}
	s.pins.byToken[token] = w
	if m != nil {
		s.mappings.countPin(m, block, +1)
		s.state.Waiters.ParkIn(&m.pins, w)
	} else {
		w.Request.Via = owner
		s.state.Waiters.ParkIn(&s.pins.waiting, w)
	}
	return token, nil
}

func (s *Server) unpin(token uint64) error {
	w := s.pins.byToken[token]
	if w == nil {
		return fmt.Errorf("%w: %v: there is no such pin", core.ErrFreed, s.state.Books.Place)
	}
	s.state.Waiters.AnswerIn(w, 0, nil)
	return nil
}
