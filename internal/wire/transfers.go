package wire

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/blockio"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// The most bytes in one Read or Write, which pass through the Go heap: from this node, and from another.
const maxTransfer, maxRemoteTransfer = 64 << 20, 4 << 20

// The most that may be queued, and the most bytes from other nodes that those may hold.
const mostTransfers, mostReceivedBytes = 1 << 20, 512 << 20

// transfers counts the reads, writes and copies that are queued. A copy is admitted on its sender's goroutine.
type transfers struct{ count, received atomic.Int64 }

func (t *transfers) admit(place core.Place, received int) error {
	count, bytes := t.count.Add(1), t.received.Add(int64(received))
	if count <= mostTransfers && (received == 0 || bytes <= mostReceivedBytes) {
		return nil
	}
	t.end(received)
	return fmt.Errorf("%w: %v: %d transfers are queued, with %d bytes from other nodes; await some answers", core.ErrOutOfMemory, place, count-1, bytes)
}

func (t *transfers) end(received int) {
	t.count.Add(-1)
	t.received.Add(-int64(received))
}

// crossCopies makes a copy between two actors join both their mailboxes at one instant. Otherwise two opposite copies
// could each be first on one block, and wait for ever for the other. It guards no state.
var crossCopies sync.Mutex

func (s *Server) mostBytes(from Asker) int {
	if s.IsRemote(from) {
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
	src := from.Budget.Scope().Side(m.GetHandle(), m.GetOffset(), m.GetSize(), s.mostBytes(from))
	job := blockio.NewJob(from.party(), nil, src, nil, func(data []byte, err error) {
		s.transfers.end(0)
		switch answer := (&messages.Data{Id: from.ID, Data: data}); {
		case err != nil:
			sent()
			s.Conclude(from, err)
		case s.IsRemote(from):
			s.Reply(from, &outgoingData{answer, sent})
		default:
			s.Reply(from, answer)
		}
	})
	if s.IsRemote(from) {
		sent = s.holdForWindow(from.PID.Address, job, int(min(max(m.GetSize(), 0), maxRemoteTransfer)))
	}
	s.state.Blocks.Join(job)
}

func (s *Server) write(from Asker, m *messages.Write) {
	var received int // a local sender's bytes are its own
	if s.IsRemote(from) {
		received = len(m.GetData())
	}
	dst := from.Budget.Scope().Side(m.GetHandle(), m.GetOffset(), int64(len(m.GetData())), s.mostBytes(from))
	if err := s.transfers.admit(s.state.Books.Place, received); err != nil {
		s.Conclude(from, err)
		return
	}
	refuseLate(m, dst)
	s.state.Blocks.Join(blockio.NewJob(from.party(), dst, nil, m.GetData(), func(_ []byte, err error) {
		s.transfers.end(received)
		s.concludeWrite(from, err)
	}))
}

// An expiring message is a Write or a Copy.
type expiring interface {
	GetSent() int64
	GetUntil() int64
}

// refuseLate makes a message's job fail unless it takes its place on dst's block within the message's term. All that reaches the block
// later waits for the job, so it does not matter when its bytes move.
func refuseLate(m expiring, dst *blockio.Side) {
	term := transfer.Term{Sent: transfer.Instant(m.GetSent()), Until: transfer.Instant(m.GetUntil())}
	if term == (transfer.Term{}) {
		return
	}
	resolve := dst.Resolve
	dst.Resolve = func() (handle.Ref, error) {
		ref, err := resolve()
		return ref, cmp.Or(err, term.Admit())
	}
}

func (s *Server) concludeWrite(from Asker, err error) {
	if errors.Is(err, transfer.ErrLate) {
		s.Reply(from, &messages.Late{Id: from.ID, Clock: int64(transfer.Now())})
	} else {
		s.Conclude(from, err)
	}
}

func (s *Server) deliverCopy(to *shell.Scope, from Asker, m *messages.Copy) {
	other, size := cmp.Or(shell.IssuerOf(m.GetSrc()), s.actor), m.GetSrc().GetSize()
	dst, src := to.Side(m.GetDst(), 0, size, math.MaxInt), s.sourceOf(to, from, m, other)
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
	refuseLate(m, dst)
	job := blockio.NewJob(from.party(), dst, src, nil, func(_ []byte, err error) {
		s.transfers.end(0)
		s.concludeWrite(from, err)
	})
	if other != s.actor {
		crossCopies.Lock()
		defer crossCopies.Unlock()
		other.Root().PostMessage(job, nil)
	}
	s.actor.Root().PostMessage(job, nil)
}
