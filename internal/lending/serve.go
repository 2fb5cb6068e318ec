package lending

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// What one turn may do for waiters. The rest is left to the next, so that other calls get in between.
const mostGrantsInATurn, mostFailuresInATurn = 2048, 64

// Request answers a request with a key, which is 0 for an empty buffer or for several, or with an error; or says that it
// must be parked. The request has its claim's defaults already.
func (ws *Waiters) Request(in *admission.Budget, r *request.Request) (key ledger.Key, mustPark bool, err error) {
	b := ws.books
	if in.Refusal != nil || r.Size < 0 || r.Given != 0 {
		if err := ws.check(in, r); err != nil {
			return 0, false, err
		}
	}
	if err := b.Source.Admit(r); err != nil || r.Size == 0 && r.Most == 0 {
		return 0, false, err
	}
	if in != b.Root || r.Lazy || r.All != nil || r.Resizes != 0 || r.Spare {
		return ws.serveNewcomer(in, r, 0)
	}
	leave, isOpen := b.isOpen(int64(r.Size))
	if !isOpen {
		return ws.serveNewcomer(in, r, 0)
	}
	// There is nothing to consider but room, so the source decides.
	want := b.want(in, r, nil)
	want.Leave = leave
	memory, obstacle, err := b.Source.Take(want)
	switch {
	case err == nil:
		return b.lend(in, r, r.Size, memory, b.useOwner(r.Who()), nil), false, nil
	case errors.Is(err, core.ErrOutOfMemory) && (leave > 0 || obstacle == admission.AwaitsFree && b.isShortOfRoom()):
		return ws.serveNewcomer(in, r, 0) // less may have to be left, or others may have room to give
	}
	mustPark, err = ws.parkOrRefuse(in, r, obstacle, err)
	return 0, mustPark, err
}

// isOpen is the queue's IsOpen. Where room must be left, that has to know of the entries that hits hold without a turn.
func (b *Books) isOpen(size int64) (leave int64, open bool) {
	if leave, open = b.Queue.IsOpen(size); !open || leave == 0 || b.Entries == nil {
		return leave, open
	}
	b.Observe()
	b.Entries.Judging(admission.Request{Budget: b.Root, Size: size, Extent: size, Worst: size})
	return b.Queue.IsOpen(size)
}

func (ws *Waiters) check(in *admission.Budget, r *request.Request) error {
	b := ws.books
	switch {
	case in.Refusal != nil:
		return in.Refusal
	case r.Size < 0:
		return fmt.Errorf("%w: %v: size %d is negative", core.ErrInvalid, b.Place, r.Size)
	}
	return cmp.Or(r.Check(b.Place), b.CheckOwner(r.Who()))
}

// Fill is Request for the memory of a lazy block. It sets the Budget, Request and Lazy of w, which may then have to be parked.
func (ws *Waiters) Fill(key ledger.Key, w *Waiter) (mustPark bool, err error) {
	b := ws.books
	w.Lazy = b.Ledger.Find(key)
	w.Budget = b.Budgets.Of(b.Ledger.Block(w.Lazy))
	if w.Budget.Refusal != nil {
		return false, w.Budget.Refusal
	}
	w.Request = b.Like(key)
	w.Request.Via = request.Owner{} // its pin keeps the block, whoever ends
	_, mustPark, err = ws.serveNewcomer(w.Budget, &w.Request, w.Lazy)
	return mustPark, err
}

func (ws *Waiters) serveNewcomer(in *admission.Budget, r *request.Request, lazy ledger.BlockID) (key ledger.Key, mustPark bool, err error) {
	b := ws.books
	admitted := b.toAdmit(in, r)
	switch {
	case r.Lazy && int64(r.Size) <= in.Ceiling() && admitted.Extent <= in.FootprintCeiling():
		return b.lend(in, r, r.Size, ledger.Memory{}, b.useOwner(r.Who()), nil), false, nil
	case r.Lazy:
		return 0, false, ws.tooLarge(admitted)
	case !ws.queue.CouldServe(admitted):
		if in.IsClaim() && admitted.Size <= in.Ceiling() {
			ws.queue.Refused(admitted) // the claim's own cache may make room for the next try
		}
		return 0, false, ws.tooLarge(admitted)
	}
	key, obstacle, err := ws.grantIfAdmitted(admitted, r, lazy, nil)
	if err != nil {
		mustPark, err = ws.parkOrRefuse(in, r, obstacle, err)
	}
	return key, mustPark, err
}

func (ws *Waiters) grantIfAdmitted(admitted admission.Request, r *request.Request, lazy ledger.BlockID, w *Waiter) (key ledger.Key, obstacle admission.Obstacle, err error) {
	if obstacle, err := ws.admit(admitted, r, w); err != nil {
		return 0, obstacle, err
	}
	if w != nil && w.Special != nil {
		key, obstacle, err = w.Special.Grant(admitted, &w.entry)
	} else {
		key, obstacle, err = ws.books.grant(admitted, r, lazy, w)
	}
	if err == nil {
		ws.queue.Served(admitted)
	}
	return key, obstacle, err
}

// admit gives core.ErrOutOfMemory unless a request may be attempted now. w is nil for a newcomer.
func (ws *Waiters) admit(admitted admission.Request, r *request.Request, w *Waiter) (admission.Obstacle, error) {
	b := ws.books
	if w == nil {
		b.Observe()
	}
	narrowed := b.widen(admitted)
	switch isNamed := w != nil && !w.entry.Try; {
	case ws.queue.GivesWay(admitted) || isNamed && narrowed && !ws.queue.Allows(admitted):
	case isNamed || ws.queue.MayAttempt(admitted):
		return admission.None, nil
	case !r.Wait:
		return b.Source.Awaits(*b.want(admitted.Budget, r, w)), core.ErrOutOfMemory
	}
	return admission.AwaitsFree, core.ErrOutOfMemory
}

func mayWait(r *request.Request, obstacle admission.Obstacle) bool {
	return obstacle.HoldsATry() || r.Wait && obstacle != admission.None
}

func (ws *Waiters) parkOrRefuse(in *admission.Budget, r *request.Request, obstacle admission.Obstacle, cause error) (mustPark bool, _ error) {
	switch {
	case !mayWait(r, obstacle):
		return false, ws.refuse(in, r, cause)
	case !r.Wait || ws.hasPlace(in):
		return true, nil
	case obstacle.HoldsATry():
		r.Wait = false // there is no place for another waiter, but it may stay as a try does
		return true, nil
	}
	return false, fmt.Errorf("%w; %d requests already wait, the most allowed", ws.refuse(in, r, cause), in.Waiting())
}

// hasPlace reports whether one more request may wait in a budget. The bound is for each share, so that a tenant's flood costs only
// itself. Shares can be many, so once very many wait in all, each gets only a few places.
func (ws *Waiters) hasPlace(in *admission.Budget) bool {
	const veryMany, few = 1 << 21, 16
	return in.Waiting() < ws.most && (ws.queue.Len() < max(veryMany, ws.most) || in.Waiting() < few)
}

// Serve answers the waiters that can be answered, and then asks caches for what the others lack. It gives the time by which it
// must be called again, or the zero time.
func (ws *Waiters) Serve(now time.Time) (deadline time.Time) {
	if ws.returned != ws.books.returned {
		ws.noFreeSince, ws.returned = now, ws.books.returned
	}
	if len(ws.endings) > 0 {
		defer func() { deadline = now }()
	}
	answers, failures := 0, 0
	for !ws.queue.IsQuiet() {
		e, verdict := ws.queue.Next(ws.books.supply(), now)
		switch {
		case e == nil:
			return ws.queue.DoChores(now, ws.lacks)
		case answers == mostGrantsInATurn || failures == mostFailuresInATurn:
			return now
		case ws.attempt(ws.waiterOf(e), verdict, now):
			answers++
		default:
			failures++
		}
	}
	return time.Time{}
}

func (ws *Waiters) attempt(w *Waiter, verdict admission.Verdict, now time.Time) (answered bool) {
	switch {
	case w.Reply.Abandoned():
		ws.Withdraw(w, now)
		return true
	case w.Budget.Refusal != nil:
		ws.answer(w, 0, w.Budget.Refusal, now)
		return true
	case verdict == admission.TooLarge:
		ws.answer(w, 0, ws.tooLarge(w.entry.Request), now)
		return true
	case verdict == admission.Deadlocked:
		ws.answer(w, 0, ws.deadlocked(w), now)
		return true
	}
	if w.Special != nil && w.Special.Admitted() != w.entry.Request {
		ws.Reconsider(w)
		return false
	}
	ws.attempting = w
	key, obstacle, err := ws.grantIfAdmitted(w.entry.Request, &w.Request, w.Lazy, w)
	ws.attempting = nil
	if err != nil && mayWait(&w.Request, obstacle) {
		ws.queue.Failed(&w.entry, obstacle, ws.books.supply(), now)
		return false
	}
	ws.answer(w, key, ws.refuse(w.Budget, &w.Request, err), now)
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
