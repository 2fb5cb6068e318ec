package lending

import (
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// Request answers a request with a key, which is 0 for an empty buffer, or with an error; or says that it must be parked.
func (ws *Waiters) Request(r *request.Request) (key ledger.Key, mustPark bool, err error) {
	b := ws.books
	if err := ws.admit(r); err != nil || r.Size == 0 {
		return 0, false, err
	}
	var memory ledger.Memory
	if !r.Lazy {
		if r.Wait && ws.queue.HoldsNewcomers() {
			mustPark, err = ws.parkOrRefuse(r, admission.AwaitsFree, nil)
			return 0, mustPark, err
		}
		var obstacle admission.Obstacle
		if memory, obstacle, err = b.Source.Take(Want{r.Size, r.Alignment, !r.Wait, ws.lastTicket + 1}); err != nil {
			mustPark, err = ws.parkOrRefuse(r, obstacle, err)
			return 0, mustPark, err
		}
	}
	return b.lend(r, memory, b.useOwner(r.Owner)), false, nil
}

func (ws *Waiters) admit(r *request.Request) error {
	b := ws.books
	switch {
	case ws.refusal != nil:
		return ws.refusal
	case r.Size < 0:
		return fmt.Errorf("%w: %v: size %d is negative", core.ErrInvalid, b.Place, r.Size)
	case !request.ValidAlignment(r.Alignment):
		return request.CheckAlignment(b.Place, r.Alignment)
	case r.Owner.PID != nil:
		if err := b.CheckOwner(r.Owner); err != nil {
			return err
		}
	}
	return b.Source.Admit(r)
}

func mayWait(r *request.Request, obstacle admission.Obstacle) bool {
	return obstacle == admission.AwaitsReclaim || r.Wait && obstacle != admission.None
}

func (ws *Waiters) parkOrRefuse(r *request.Request, obstacle admission.Obstacle, cause error) (mustPark bool, _ error) {
	switch {
	case !mayWait(r, obstacle):
		return false, ws.explain(r.Size, cause)
	case !r.Wait || ws.queue.Waiters() < ws.most:
		return true, nil
	case obstacle == admission.AwaitsReclaim:
		r.Wait = false // there is no place for another waiter, but it may stay as a try does
		return true, nil
	}
	return false, fmt.Errorf("%w; %d requests already wait, the most allowed", ws.shortage(r.Size, cause), ws.queue.Waiters())
}

// Materialize gives a lazy block its memory, if there is room now.
func (ws *Waiters) Materialize(key ledger.Key) error {
	if ws.refusal != nil {
		return ws.refusal
	}
	b := ws.books
	block := b.Ledger.Block(b.Ledger.Find(key))
	memory, _, err := b.Source.Take(Want{block.Size, block.Alignment(), true, ws.lastTicket + 1})
	if err != nil {
		return ws.explain(block.Size, err)
	}
	block.Memory, block.Lazy = memory, false
	if b.Checks != nil {
		b.Checks.Lend(b.Source.Locate(block), b.Ledger.Note(key))
	}
	return nil
}

// Serve answers every waiter that can be answered. It gives the time by which it must be called again, or the zero time.
func (ws *Waiters) Serve(now time.Time) time.Time {
	for ws.Any() {
		e := ws.queue.Next(ws.books.supply(), now)
		if e == nil {
			break
		}
		ws.attempt(ws.waiterOf(e), now)
	}
	return ws.queue.Deadline()
}

func (ws *Waiters) attempt(w *Waiter, now time.Time) {
	if w.Reply.Abandoned() {
		ws.Withdraw(w, now)
		return
	}
	b, r := ws.books, &w.Request
	ws.attempting = w
	memory, obstacle, err := b.Source.Take(Want{r.Size, r.Alignment, !r.Wait, w.ticket})
	ws.attempting = nil
	switch {
	case err == nil:
		if w.owner != 0 {
			b.Owners.UseAgain(w.owner)
		}
		ws.answer(w, b.lend(r, memory, w.owner), nil, now)
	case mayWait(r, obstacle):
		ws.queue.Failed(&w.entry, obstacle, b.supply(), now)
	default:
		ws.answer(w, 0, ws.explain(r.Size, err), now)
	}
}

// FailAttempt answers the waiter for which the source was working when it crashed, and reports whether there was one.
func (ws *Waiters) FailAttempt(err error, now time.Time) bool {
	w := ws.attempting
	if w == nil {
		return false
	}
	ws.attempting = nil
	ws.answer(w, 0, err, now)
	return true
}

// explain adds the numbers to a lack of memory, and passes any other error through.
func (ws *Waiters) explain(size int, cause error) error {
	if errors.Is(cause, core.ErrOutOfMemory) {
		return ws.shortage(size, cause)
	}
	return cause
}

func (ws *Waiters) shortage(size int, cause error) error {
	if cause == core.ErrOutOfMemory { //nolint:errorlint // only the bare sentinel has nothing to add
		cause = nil
	}
	ws.Refusals++
	return ws.books.Source.Shortage(size, cause, &ws.books.Ledger)
}
