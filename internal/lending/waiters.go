package lending

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/slots"
)

// Waiter is a parked request. Only the actor answers it, once, which settles a race between a grant and a cancellation.
type Waiter struct {
	Request request.Request
	Reply   Reply
	// Lazy is the block that gets the memory, if the request is for a lazy one. Its holder keeps it pinned.
	Lazy ledger.BlockID

	entry   admission.Entry     // while it waits for memory
	inLine  line.Entry[*Waiter] // while it waits for something else
	owner   ledger.Owner
	ofOwner line.Entry[*Waiter]
}

// Reply is the way back to a waiter's caller. Its methods do not wait.
type Reply interface {
	Answer(ledger.Key, error)
	// Abandoned reports that the caller has given up, though it may not have said so yet.
	Abandoned() bool
}

// Parked reports whether the waiter has yet to be answered.
func (w *Waiter) Parked() bool { return w.entry.Waiting() || w.inLine.Line() != nil }

// Waiters serves an actor's requests, at once or after a wait.
type Waiters struct {
	books *Books
	most  int
	queue *admission.Queue

	byID       slots.Table[*Waiter]
	byOwner    map[ledger.Owner]*line.Line[*Waiter]
	attempting *Waiter // whom a crash in the source would belong to
	refusal    error

	// The time of a free is noted only while a request waits, to keep the clock out of the hot calls.
	noFreeSince time.Time
	returned    uint64 // the count of the books at that time

	// Waited sums the waits that have ended, and Refusals counts the answers of core.ErrOutOfMemory.
	Waited   time.Duration
	Refusals int64
}

// NewWaiters makes a place for at most so many waiters.
func NewWaiters(books *Books, most int) Waiters {
	return Waiters{books: books, most: most, queue: books.Queue, byOwner: map[ledger.Owner]*line.Line[*Waiter]{}}
}

// All yields the requests that wait for room, oldest first, and when each came.
func (ws *Waiters) All() iter.Seq2[*request.Request, time.Time] {
	return func(yield func(*request.Request, time.Time) bool) {
		for e := range ws.queue.Waiters() {
			if !yield(&ws.waiterOf(e).Request, e.Since) {
				return
			}
		}
	}
}

// Any reports whether a request waits for memory.
func (ws *Waiters) Any() bool { return ws.queue.Len() > 0 }

// Refusal says why nothing more is lent, or is nil.
func (ws *Waiters) Refusal() error { return ws.refusal }

// RefuseAll fails those that wait for memory, and all later requests, with err.
func (ws *Waiters) RefuseAll(err error, now time.Time) {
	ws.refusal = err
	for e := range ws.queue.Waiters() {
		ws.answer(ws.waiterOf(e), 0, err, now)
	}
	for e := range ws.queue.Tries() {
		ws.answer(ws.waiterOf(e), 0, err, now)
	}
}

func (ws *Waiters) waiterOf(e *admission.Entry) *Waiter { return *ws.byID.At(e.ID) }

// Park has a request wait for memory, after Request has said that it must.
func (ws *Waiters) Park(w *Waiter, now time.Time) {
	if !ws.Any() {
		ws.noFreeSince, ws.returned = now, ws.books.returned
	}
	w.entry = admission.Entry{Request: toAdmit(&w.Request), ID: ws.byID.Add(w), Since: now}
	ws.queue.Add(&w.entry)
	ws.joinOwner(w)
}

// ParkIn has a request wait for something other than memory, until the line's keeper calls AnswerIn.
func (ws *Waiters) ParkIn(l *line.Line[*Waiter], w *Waiter) {
	l.Join(&w.inLine, w)
	ws.joinOwner(w)
}

func (ws *Waiters) joinOwner(w *Waiter) {
	w.owner = ws.books.useOwner(w.Request.Owner)
	if w.owner == 0 {
		return
	}
	if ws.byOwner[w.owner] == nil {
		ws.byOwner[w.owner] = new(line.Line[*Waiter])
	}
	ws.byOwner[w.owner].Join(&w.ofOwner, w)
}

// answer ends any wait.
func (ws *Waiters) answer(w *Waiter, key ledger.Key, err error, now time.Time) {
	if w.entry.Waiting() {
		ws.queue.Remove(&w.entry, now)
		ws.byID.Remove(w.entry.ID)
		if w.Request.Wait {
			ws.Waited += now.Sub(w.entry.Since)
		}
	}
	ws.AnswerIn(w, key, err)
}

// AnswerIn ends a wait that ParkIn began.
func (ws *Waiters) AnswerIn(w *Waiter, key ledger.Key, err error) {
	w.inLine.Leave()
	if w.owner != 0 {
		w.ofOwner.Leave()
		if ws.byOwner[w.owner].Len() == 0 {
			delete(ws.byOwner, w.owner)
		}
		ws.books.Owners.Release(w.owner)
	}
	w.Reply.Answer(key, err)
}

// Withdraw answers a waiter that has given up, unless it has its answer. See request.Because.
func (ws *Waiters) Withdraw(w *Waiter, now time.Time) {
	if w.Parked() {
		ws.answer(w, 0, request.Withdrawn(ws.unserved(w, now)), now)
	}
}

// unserved says what a waiter did not get, with what tells a wedged actor from a busy one.
func (ws *Waiters) unserved(w *Waiter, now time.Time) error {
	if !w.entry.Waiting() {
		return fmt.Errorf("allot: %v: nothing came", ws.books.Place)
	}
	demand := ws.queue.Demand()
	return fmt.Errorf("%w; %d waiting for %d bytes, and nothing was freed in the last %v",
		ws.shortage(w.Request.Size, nil), demand.Waiters, demand.Bytes, now.Sub(ws.noFreeSince).Round(time.Millisecond))
}

// EndOwner fails an owner's waiters, with cause if that is not nil, and frees its handles.
func (ws *Waiters) EndOwner(owner ledger.Owner, name string, cause error, now time.Time) {
	for ws.byOwner[owner] != nil {
		w, err := ws.byOwner[owner].Oldest().Value, cause
		if err == nil {
			err = fmt.Errorf("%w; its owner %s ended: %w", ws.unserved(w, now), name, context.Canceled)
		}
		ws.answer(w, 0, err, now)
	}
	ws.books.FreeOwned(owner)
}

// Check reports the first invariant of the waiters or the books that does not hold. It is for tests.
func (ws *Waiters) Check() error {
	if queued := ws.queue.Len(); queued != ws.byID.Len() || ws.refusal != nil && queued > 0 {
		return fmt.Errorf("%d requests are queued and %d known, with the refusal %q", queued, ws.byID.Len(), ws.refusal)
	}
	for owner, waiters := range ws.byOwner {
		for w := range waiters.All() {
			if w.owner != owner || !w.Parked() {
				return fmt.Errorf("a waiter of owner %d (parked: %t) is listed under owner %d", w.owner, w.Parked(), owner)
			}
		}
	}
	if held, used := ws.books.heldBytes(), ws.queue.Used(); held != used {
		return fmt.Errorf("the blocks hold %d bytes, and %d are charged", held, used)
	}
	return cmp.Or(ws.queue.Check(), ws.books.Ledger.Check())
}
