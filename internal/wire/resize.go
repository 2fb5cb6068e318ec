package wire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/messages"
)

// Each Resize message has a goroutine until it is answered.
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
	ctx, end := s.beginResize(from, patience)
	fault.Go(ref.Place(), func() (err error) {
		ref, err = ref.Resize(ctx, terms)
		if err != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, core.ErrOutOfMemory) {
			err = fmt.Errorf("%w: %w", core.ErrOutOfMemory, err) // as the code of any wait that ended means
		}
		return err
	}, func(err error) {
		s.actor.Post(func() {
			end()
			if err != nil {
				s.Conclude(from, err)
			} else {
				s.Reply(from, &messages.Allocated{Id: from.ID, Handle: ref.Handle()})
			}
		})
	})
}

// beginResize gives a context that Cancel, or the end of a patience above 0, ends.
func (s *Server) beginResize(from Asker, patience time.Duration) (_ context.Context, end func()) {
	if patience <= 0 {
		patience = math.MaxInt64
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	withID := cmp.Or(s.resizes[from.Key()], new(line.Line[context.CancelFunc]))
	entry := new(line.Entry[context.CancelFunc])
	withID.Join(entry, cancel)
	s.resizes[from.Key()] = withID
	s.resizing++
	return ctx, func() {
		cancel()
		entry.Leave()
		s.resizing--
		if withID.Len() == 0 {
			delete(s.resizes, from.Key())
		}
	}
}
