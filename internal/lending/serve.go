package lending

import (
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/treap"
)

// What one turn may do for waiters. The rest is left to the next, so that other calls get in between.
const mostGrantsInATurn, mostFailuresInATurn = 4096, 64

// Request answers a request with a key, which is 0 for an empty buffer or for several, or with an error; or says that it
// must be parked.
func (ws *Waiters) Request(r *request.Request) (key ledger.Key, mustPark bool, err error) {
	if err := ws.admit(r); err != nil || r.Size == 0 {
		return 0, false, err
	}
	if r.Lazy {
		return ws.books.lend(r, r.Size, ledger.Memory{}, ws.books.useOwner(r.Owner), nil), false, nil
	}
	return ws.serveNewcomer(r, 0)
}

// Fill is Request for the memory of a lazy block. It sets the Request and Lazy of w, which may then have to be parked.
func (ws *Waiters) Fill(key ledger.Key, w *Waiter) (mustPark bool, err error) {
	if ws.refusal != nil {
		return false, ws.refusal
	}
	books := &ws.books.Ledger
	w.Lazy = books.Find(key)
	block := books.Block(w.Lazy)
	w.Request = request.Request{Size: block.Size, Alignment: block.Alignment(), Note: books.Note(key)}
	_, mustPark, err = ws.serveNewcomer(&w.Request, w.Lazy)
	return mustPark, err
}

func (ws *Waiters) serveNewcomer(r *request.Request, lazy ledger.BlockID) (key ledger.Key, mustPark bool, err error) {
	obstacle := admission.AwaitsFree
	if ws.queue.IsOpen(int64(r.Size)) || ws.queue.MayAttempt(toAdmit(r)) {
		if key, obstacle, err = ws.books.grant(r, lazy, nil); err == nil {
			return key, false, nil
		}
	}
	mustPark, err = ws.parkOrRefuse(r, obstacle, err)
	return 0, mustPark, err
}

func toAdmit(r *request.Request) admission.Request {
	shape := uint64(r.Alignment)
	if r.All != nil {
		for _, size := range r.All.Sizes {
			shape = treap.Scramble(shape) + uint64(size)
		}
	}
	return admission.Request{Size: int64(r.Size), Shape: shape, Priority: r.Priority, Try: !r.Wait, Passive: r.Passive}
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
	case !r.Wait || ws.queue.Demand().Waiters < ws.most:
		return true, nil
	case obstacle == admission.AwaitsReclaim:
		r.Wait = false // there is no place for another waiter, but it may stay as a try does
		return true, nil
	}
	return false, fmt.Errorf("%w; %d requests already wait, the most allowed", ws.shortage(r.Size, cause), ws.most)
}

// Serve answers the waiters that can be answered. It gives the time by which it must be called again, or the zero time.
func (ws *Waiters) Serve(now time.Time) time.Time {
	if ws.returned != ws.books.returned {
		ws.noFreeSince, ws.returned = now, ws.books.returned
	}
	answers, failures := 0, 0
	for ws.Any() {
		e := ws.queue.Next(ws.books.supply(), now)
		switch {
		case e == nil:
			return ws.queue.Deadline()
		case answers == mostGrantsInATurn || failures == mostFailuresInATurn:
			return now
		case ws.attempt(ws.waiterOf(e), now):
			answers++
		default:
			failures++
		}
	}
	return time.Time{}
}

func (ws *Waiters) attempt(w *Waiter, now time.Time) (answered bool) {
	if w.Reply.Abandoned() {
		ws.Withdraw(w, now)
		return true
	}
	ws.attempting = w
	key, obstacle, err := ws.books.grant(&w.Request, w.Lazy, w)
	ws.attempting = nil
	if err != nil && mayWait(&w.Request, obstacle) {
		ws.queue.Failed(&w.entry, obstacle, ws.books.supply(), now)
		return false
	}
	ws.answer(w, key, ws.explain(w.Request.Size, err), now)
	return true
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
