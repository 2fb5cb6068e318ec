package wire

import (
	"cmp"
	"context"
	"fmt"
	"math"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/messages"
)

// Each Resize message has a goroutine until it is answered, so their number has a bound.
const mostResizing = 1 << 16

func (s *Server) resize(from Asker, m *messages.Resize) {
	ref, err := from.Budget.Resolve(m.GetHandle())
	via, viaErr := s.Via(m.GetConnection())
	if err := cmp.Or(err, viaErr); err != nil || from.PID == nil {
		s.Conclude(from, err)
		return
	}
	if s.resizing == mostResizing {
		s.Conclude(from, fmt.Errorf("%w: %v: %d Resize messages are open, the most allowed", core.ErrOutOfMemory, ref.Place(), mostResizing))
		return
	}
	patience := m.GetWait().AsDuration()
	terms := handle.Resizing{Size: int(m.GetSize()), Wait: patience != 0, Zeroed: s.mustZeroFor(from, m.GetConnection()), Via: via}
	if patience <= 0 {
		patience = math.MaxInt64
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	var withID line.Entry[canceller]
	s.cancellable.add(from, &withID, resizeCanceller(cancel))
	tied := s.tieTo(via, resizeCanceller(cancel))
	s.resizing++
	fault.Go(ref.Place(), func() (err error) {
		ref, err = ref.Resize(ctx, terms)
		return asWaitEnded(err)
	}, func(err error) {
		cancel()
		s.actor.Post(func() {
			s.cancellable.remove(from, &withID)
			s.untie(tied)
			s.resizing--
			s.replyOrFail(from, &messages.Allocated{Id: from.ID, Handle: ref.Handle()}, err)
		})
	})
}

// A resizeCanceller ends the context of a Resize.
type resizeCanceller context.CancelFunc

func (c resizeCanceller) cancel() { c() }
