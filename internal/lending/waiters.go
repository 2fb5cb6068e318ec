package lending

import (
	"cmp"
	"time"

	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/slots"
)

// Waiter is a parked request. Only the actor answers it, once, which settles a race between a grant and a cancellation.
type Waiter struct {
	Budget  *admission.Budget
	Request request.Request
	Reply   Reply
	Special Special // or nil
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

// OnAnswer is the Reply of a waiter that only waits for an event.
type OnAnswer func()

// Answer implements Reply.
func (f OnAnswer) Answer(ledger.Key, error) { f() }

// Abandoned implements Reply.
func (OnAnswer) Abandoned() bool { return false }

// Parked reports whether the waiter has yet to be answered.
func (w *Waiter) Parked() bool { return w.entry.Waiting() || w.inLine.Line() != nil }

// Arrival gives the time at which it began to wait for memory, and its number in the order of that.
func (w *Waiter) Arrival() (since time.Time, ticket uint64) { return w.entry.Since, w.entry.Ticket }

// Owner gives the owner of a waiter that is parked, or 0.
func (w *Waiter) Owner() ledger.Owner { return w.owner }

// Waiters serves an actor's requests, at once or after a wait.
type Waiters struct {
	lacks func(*admission.Budget) // is told of each budget whose Lacking may have changed

	books *Books
	most  int
	queue *admission.Queue

	byID       slots.Table[*Waiter]
	rosters    ledger.Rosters // of the numbers in byID
	byOwner    map[ledger.Owner]*line.Line[*Waiter]
	endings    []ending
	attempting *Waiter // whom a crash in the source would belong to

	plain          line.Line[*Waiter] // see handover.go
	queuedArePlain bool               // every waiter in the queue came from that line

	// The time of a free is noted only while a request waits, to keep the clock out of the hot calls.
	noFreeSince time.Time
	returned    uint64 // the count of the books at that time
}

// NewWaiters makes a place for at most so many waiters in each share.
func NewWaiters(books *Books, most int, lacks func(*admission.Budget)) Waiters {
	return Waiters{books: books, most: most, lacks: lacks, queue: books.Queue, byOwner: map[ledger.Owner]*line.Line[*Waiter]{}}
}

// Page gives a part of the requests that wait for room in a budget or inside it, and whether there are more; see ledger.Rosters.
func (ws *Waiters) Page(in *admission.Budget, from, to int) (page []*Waiter, more bool) {
	if in.Figures().Waiters == 0 {
		return nil, false
	}
	ids, more := ws.rosters.Page(in, from, to, ws.byID.Bound())
	for id := range ids {
		if w := *ws.byID.At(id); w != nil && w.Request.Wait {
			page = append(page, w)
		}
	}
	return page, more
}

// Lacking gives the oldest waiter of the share that a budget first has no room for, and the oldest that is not of the same pool. Each
// may be nil.
func (ws *Waiters) Lacking(in *admission.Budget) (oldest, other *Waiter) {
	for e := range in.Lacking() { // a pool has only a few waiting, so this soon ends
		w := ws.waiterOf(e)
		oldest = cmp.Or(oldest, w)
		if w.Request.Pool == 0 || w.Request.Pool != oldest.Request.Pool {
			return oldest, w
		}
	}
	return oldest, nil
}

// IsQuiet reports that Serve would do nothing.
func (ws *Waiters) IsQuiet() bool {
	return ws.queue.IsQuiet() && len(ws.endings) == 0
}

func (ws *Waiters) waiterOf(e *admission.Entry) *Waiter { return *ws.byID.At(e.ID) }

// Park has a request wait for memory, after Request has said that it must.
func (ws *Waiters) Park(w *Waiter, now time.Time) {
	if ws.queue.Len() == 0 {
		ws.noFreeSince, ws.returned = now, ws.books.returned
	}
	ws.queuedArePlain = false
	w.entry = admission.Entry{ID: ws.byID.Add(w), Since: now}
	if w.Special != nil {
		w.entry.Request = w.Special.Admitted()
	} else {
		w.entry.Request = ws.books.toAdmit(w.Budget, &w.Request)
	}
	ws.queue.Add(&w.entry)
	ws.rosters.Add(w.entry.ID, w.Budget)
	ws.joinOwner(w)
}

// ParkIn has a request wait for something other than memory, until the line's keeper calls AnswerIn.
func (ws *Waiters) ParkIn(l *line.Line[*Waiter], w *Waiter) {
	l.Join(&w.inLine, w)
	ws.joinOwner(w)
}

func (ws *Waiters) joinOwner(w *Waiter) {
	w.owner = ws.books.useOwner(w.Request.Who())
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
		if w.Budget.Slot != 0 {
			ws.rosters.Remove(w.entry.ID)
		}
		if w.Budget.IsEmpty() {
			ws.books.Budgets.NoteEmptied(w.Budget)
		}
		for in := w.Budget; in != nil && w.Request.Wait; in = in.Parent() {
			in.Waited += now.Sub(w.entry.Since)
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

// Hand is AnswerIn with a handle that has no owner, and becomes that of the waiter's.
func (ws *Waiters) Hand(w *Waiter, key ledger.Key) {
	if w.owner != 0 {
		ws.books.Owners.UseAgain(w.owner)
		ws.books.Ledger.SetOwner(key, w.owner)
	}
	ws.AnswerIn(w, key, nil)
}

// Withdraw answers a waiter that has given up, unless it has its answer. See request.Because.
func (ws *Waiters) Withdraw(w *Waiter, now time.Time) {
	if w.Parked() {
		ws.answer(w, 0, request.Withdrawn(ws.unserved(w, now)), now)
	}
}

// Dismiss takes a waiter out of the line in which it is parked, if it still is, without calling its Reply.
func (ws *Waiters) Dismiss(w *Waiter) {
	if w.Parked() {
		w.Reply = OnAnswer(func() {})
		ws.AnswerIn(w, 0, nil)
	}
}
