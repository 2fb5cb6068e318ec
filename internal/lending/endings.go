package lending

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/line"
)

// An ending takes one step of work that may be too long for a turn, such as freeing an owner's million buffers. It reports
// whether there was one to take.
type ending struct {
	step func(now time.Time) bool
	done func() // or nil
}

// EndSome goes on with the endings, for as long as a turn may. It gives what is to be called once the spent blocks are back.
func (ws *Waiters) EndSome(now time.Time) (done []func()) {
	for steps := 0; steps < mostGrantsInATurn && len(ws.endings) > 0; steps++ {
		if first := ws.endings[0]; !first.step(now) {
			ws.endings[0], ws.endings = ending{}, ws.endings[1:]
			if first.done != nil {
				done = append(done, first.done)
			}
		}
	}
	return done
}

// AfterEndings has done called once all that has begun to end so far has.
func (ws *Waiters) AfterEndings(done func()) {
	ws.endings = append(ws.endings, ending{func(time.Time) bool { return false }, done})
}

// Refuse fails a budget's own waiters for memory, and all its later requests, with err.
func (ws *Waiters) Refuse(in *admission.Budget, err error) {
	in.Refusal = err
	if in.Figures().Waiters == 0 && ws.queue.Demand().Tries == 0 {
		return
	}
	ws.endings = append(ws.endings, ending{step: func(now time.Time) bool {
		for oldest := range in.Entries() {
			ws.answer(ws.waiterOf(oldest), 0, err, now)
			return true
		}
		return false
	}})
}

// EndOwner fails an owner's waiters, with cause if that is not nil, and frees its handles unless they are kept.
func (ws *Waiters) EndOwner(owner ledger.Owner, name string, cause error, keepsHandles bool) {
	b := ws.books
	b.Owners.UseAgain(owner) // so that its number stays its own
	ws.endings = append(ws.endings, ending{step: func(now time.Time) bool {
		if waiters := ws.byOwner[owner]; waiters != nil {
			w, err := waiters.Oldest().Value, cause
			if err == nil {
				err = fmt.Errorf("%w; its owner %s ended: %w", ws.unserved(w, now), name, context.Canceled)
			}
			ws.answer(w, 0, err, now)
			return true
		}
		key := b.Ledger.Owned(owner)
		if key == 0 || keepsHandles {
			b.Owners.Release(owner)
			return false
		}
		b.Drop(key)
		return true
	}})
}

// EndLine answers all who wait in a line of ParkIn.
func (ws *Waiters) EndLine(l *line.Line[*Waiter]) {
	ws.endings = append(ws.endings, ending{step: func(time.Time) bool {
		if l.Len() == 0 {
			return false
		}
		ws.AnswerIn(l.Oldest().Value, 0, nil)
		return true
	}})
}

// FreeOwned is EndOwner for what an owner has now, in one budget and those inside it. What it asks for later stays.
func (ws *Waiters) FreeOwned(owner ledger.Owner, name string, within *admission.Budget, now time.Time) {
	b := ws.books
	mark := b.Ledger.Bookmark(owner)
	if ws.byOwner[owner] != nil {
		for _, w := range slices.Collect(ws.byOwner[owner].All()) {
			if w.Parked() && (w.Budget == nil || w.Budget.IsWithin(within)) {
				ws.answer(w, 0, fmt.Errorf("%w: %v: all that its owner %s had was freed: %w", core.ErrOutOfMemory, b.Place, name, context.Canceled), now)
			}
		}
	}
	ws.endings = append(ws.endings, ending{step: func(time.Time) bool {
		key := b.Ledger.NextOwned(mark)
		if key != 0 && b.Budgets.Of(b.Ledger.BlockOf(key)).IsWithin(within) {
			b.Drop(key)
		}
		return key != 0
	}})
}
