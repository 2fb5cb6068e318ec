package wire

import (
	"cmp"
	"fmt"
	"math"
	"sync"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/blockio"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// The most bytes in one Read or Write, which pass through the Go heap: from this node, and from another.
const maxTransfer, maxRemoteTransfer = 64 << 20, 4 << 20

// crossCopies makes a copy between two actors join both their mailboxes at one instant. Otherwise two opposite copies
// could each be first on one block, and wait for ever for the other. It guards no state.
var crossCopies sync.Mutex

// rangeOf gives a part of a handle that an actor has issued, which may be at most so long.
func rangeOf(in *shell.Scope, h *messages.Handle, offset, size int64, most int) *blockio.Range {
	state := in.Actor().State()
	return &blockio.Range{Blocks: &state.Blocks, Resolve: func() (handle.Ref, error) {
		ref, err := state.Resolve(in, h)
		if err == nil {
			ref, err = ref.Narrow(offset, size)
		}
		if err == nil && ref.Size() > most {
			err = fmt.Errorf("%w: %v: %d bytes in one message, and the most is %d", core.ErrTooLarge, state.Books.Place, size, most)
		}
		return ref, err
	}}
}

func (s *Server) mostBytes(from Asker) int {
	if s.isRemote(from) {
		return maxRemoteTransfer
	}
	return maxTransfer
}

func (s *Server) read(from Asker, m *messages.Read) {
	if err := s.transfers.admit(s.state.Books.Place, 0); err != nil {
		s.Conclude(from, err)
		return
	}
	sent := func() {}
	src := rangeOf(from.Scope, m.GetHandle(), m.GetOffset(), m.GetSize(), s.mostBytes(from))
	job := blockio.NewJob(from.party(), nil, src, nil, func(data []byte, err error) {
		s.transfers.end(0)
		switch answer := (&messages.Data{Id: from.ID, Data: data}); {
		case err != nil:
			sent()
			s.Conclude(from, err)
		case s.isRemote(from):
			s.Reply(from, &outgoingData{answer, sent})
		default:
			s.Reply(from, answer)
		}
	})
	if s.isRemote(from) {
		sent = s.holdForWindow(from.PID.Address, job, int(min(max(m.GetSize(), 0), maxRemoteTransfer)))
	}
	s.state.Blocks.Join(job)
}

func (s *Server) write(from Asker, m *messages.Write) {
	var received int // a local sender's bytes are its own
	if s.isRemote(from) {
		received = len(m.GetData())
	}
	dst := rangeOf(from.Scope, m.GetHandle(), m.GetOffset(), int64(len(m.GetData())), s.mostBytes(from))
	if err := s.transfers.admit(s.state.Books.Place, received); err != nil {
		s.Conclude(from, err)
		return
	}
	s.state.Blocks.Join(blockio.NewJob(from.party(), dst, nil, m.GetData(), func(_ []byte, err error) {
		s.transfers.end(received)
		s.Conclude(from, err)
	}))
}

func (s *Server) deliverCopy(from Asker, m *messages.Copy) {
	other, size := cmp.Or(shell.IssuerOf(m.GetSrc()), s.actor), m.GetSrc().GetSize()
	dst, src := rangeOf(from.Scope, m.GetDst(), 0, size, math.MaxInt), rangeOf(&other.Scope, m.GetSrc(), 0, size, math.MaxInt)
	if shell.IsOfAnotherProcess(m.GetSrc()) {
		src.Resolve = func() (handle.Ref, error) {
			_, err := dst.Resolve()
			return handle.Ref{}, cmp.Or(err, fmt.Errorf("%w: %v: the source's issuer is not in this process; use Read and Write, or actors.Copy", core.ErrInvalid, s.state.Books.Place))
		}
	}
	if err := s.transfers.admit(s.state.Books.Place, 0); err != nil {
		s.actor.Post(func() { s.Conclude(from, err) })
		return
	}
	job := blockio.NewJob(from.party(), dst, src, nil, func(_ []byte, err error) {
		s.transfers.end(0)
		s.Conclude(from, err)
	})
	if other != s.actor {
		crossCopies.Lock()
		defer crossCopies.Unlock()
		other.PostMessage(job, nil)
	}
	s.actor.PostMessage(job, nil)
}
