package wire

import (
	"cmp"
	"context"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/messages"
)

func (s *Server) locate(from Asker, m *messages.Locate) {
	ref, err := s.state.Resolve(from.Scope, m.GetHandle())
	file, access := s.actor.Config().File, handle.ToRead
	if file == nil || ref.Key() == 0 {
		err = cmp.Or(err, fmt.Errorf("%w: %v: the buffer is in no file", core.ErrInvalid, s.state.Books.Place))
	}
	if m.GetForWriting() {
		access = handle.ToWrite
	}
	var pin handle.Pin
	if err == nil && from.PID != nil {
		pin, err = s.state.Blocks.Open(ref.Key(), access)
	}
	if err != nil || from.PID == nil {
		s.Conclude(from, err)
		return
	}
	answer := func(err error) {
		s.state.Books.Unpin(pin.Block)
		s.located(from, m, ref, pin.Addr, err)
	}
	if pin.After == nil {
		answer(nil)
		return
	}
	s.state.Blocks.Workers.Go(from.party(), ref.Place(), func() error { return pin.Wait(context.Background()) }, func(err error) {
		s.actor.Post(func() { answer(err) })
	})
}

func (s *Server) located(from Asker, m *messages.Locate, ref handle.Ref, block uintptr, err error) {
	offset, found := s.actor.Config().File.FileOffset(block)
	if !found {
		err = cmp.Or(err, fmt.Errorf("%w: %v: adopted memory is not in the device's file", core.ErrInvalid, ref.Place()))
	}
	answer := &messages.Located{Id: from.ID, Offset: offset + int64(ref.Offset())}
	owner, ownerErr := s.OwnerOn(m.GetConnection(), nil)
	err = cmp.Or(err, ownerErr)
	if err == nil && m.GetHold() {
		var held ledger.Key
		held, err = s.state.Books.Retain(ref.Key(), owner, callstack.Stack{})
		answer.Held = ref.WithKey(held).Handle()
	}
	if err != nil {
		s.Conclude(from, err)
	} else {
		s.Reply(from, answer)
	}
}
