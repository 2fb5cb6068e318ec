package lending

import (
	"cmp"
	"fmt"
	"math/bits"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/treap"
)

// What one turn may do for waiters. The rest is left to the next, so that other calls get in between.
const mostGrantsInATurn, mostFailuresInATurn = 2048, 64

// Request answers a request with a key, which is 0 for an empty buffer or for several, or with an error; or says that it
// must be parked.
func (ws *Waiters) Request(a *Account, r *request.Request) (key ledger.Key, mustPark bool, err error) {
	b := ws.books
	if a.refusal != nil || r.Size < 0 || !request.ValidAlignment(r.Alignment) || r.Owner.PID != nil {
		if err := ws.check(a, r); err != nil {
			return 0, false, err
		}
	}
	if err := b.Source.Admit(r); err != nil || r.Size == 0 && (r.Most == 0 || r.All != nil) {
		return 0, false, err
	}
	if r.Lazy || r.All != nil || r.Owner.PID != nil || r.Most|r.Priority != 0 || r.InPlace || b.Checks != nil || !ws.queue.IsOpen(int64(r.Size)) {
		return ws.serveNewcomer(a, r, 0)
	}
	// This is all that grant and lend would do for the usual request.
	memory, obstacle, err := b.Source.Take(b.want(r, nil))
	if err != nil {
		mustPark, err = ws.parkOrRefuse(a, r, obstacle, err)
		return 0, mustPark, err
	}
	id, block := b.Ledger.Add()
	block.Memory, block.Size, block.Mark = memory, r.Size, ws.queue.ChargeOpen(int64(r.Size))
	block.AlignBits, block.Zeroed, block.Dirty = uint8(bits.TrailingZeros(uint(r.Alignment))), r.Zeroed, r.Zeroed
	block.ForPool, block.Spare = r.Pool != 0, r.Spare
	if r.Stream != nil {
		b.inherit(id)
	}
	key = b.Ledger.Issue(id, r.Note, 0)
	if b.Tracker != nil {
		b.Tracker.Lent(key)
	} else if b.publishing && !r.Zeroed && r.Stream == nil {
		b.Publish(key, block)
	}
	return key, false, nil
}

func (ws *Waiters) check(a *Account, r *request.Request) error {
	b := ws.books
	switch {
	case a.refusal != nil:
		return a.refusal
	case r.Size < 0:
		return fmt.Errorf("%w: %v: size %d is negative", core.ErrInvalid, b.Place, r.Size)
	}
	return cmp.Or(request.CheckAlignment(b.Place, r.Alignment), b.CheckOwner(r.Owner))
}

// Fill is Request for the memory of a lazy block. It sets the Account, Request and Lazy of w, which may then have to be parked.
func (ws *Waiters) Fill(key ledger.Key, w *Waiter) (mustPark bool, err error) {
	books := &ws.books.Ledger
	w.Lazy = books.Find(key)
	block := books.Block(w.Lazy)
	w.Account = ws.books.Accounts.Of(block)
	if w.Account.refusal != nil {
		return false, w.Account.refusal
	}
	w.Request = ws.books.Like(key)
	w.Request.Owner = request.Owner{} // its pin keeps the block, whoever ends
	_, mustPark, err = ws.serveNewcomer(w.Account, &w.Request, w.Lazy)
	return mustPark, err
}

func (ws *Waiters) serveNewcomer(a *Account, r *request.Request, lazy ledger.BlockID) (key ledger.Key, mustPark bool, err error) {
	b := ws.books
	switch {
	case r.Lazy && int64(r.Size) <= a.Ceiling():
		return b.lend(a, r, r.Size, ledger.Memory{}, b.useOwner(r.Owner), nil), false, nil
	case int64(r.Size) > a.Left() || r.Lazy:
		return 0, false, ws.tooLarge(a, r.Size)
	}
	key, obstacle, err := ws.grantIfAdmitted(a, r, lazy, nil)
	if err != nil {
		mustPark, err = ws.parkOrRefuse(a, r, obstacle, err)
	}
	return key, mustPark, err
}

func (ws *Waiters) grantIfAdmitted(a *Account, r *request.Request, lazy ledger.BlockID, w *Waiter) (ledger.Key, admission.Obstacle, error) {
	b, admitted := ws.books, toAdmit(a, r)
	switch {
	case w != nil && !w.entry.Try: // the queue has named it
	case ws.queue.MayAttempt(admitted, b.supply()):
	case r.Wait:
		return 0, admission.AwaitsFree, core.ErrOutOfMemory
	default:
		return 0, b.Source.Awaits(*b.want(r, w)), core.ErrOutOfMemory
	}
	key, obstacle, err := b.grant(a, r, lazy, w)
	if err == nil {
		ws.queue.Shortages.Served(admitted)
	}
	return key, obstacle, err
}

func toAdmit(a *Account, r *request.Request) admission.Request {
	shape := uint64(r.Alignment) + treap.Scramble(uint64(r.Most)+treap.Scramble(uint64(r.Resizes)))
	if r.All != nil {
		for _, size := range r.All.Sizes {
			shape = treap.Scramble(shape) + uint64(size)
		}
	}
	return admission.Request{
		Budget: &a.Budget, Size: int64(r.Size), Shape: shape, Stream: r.Stream, Priority: r.Priority, Try: !r.Wait, Passive: r.Passive, Spare: r.Spare,
	}
}

func mayWait(r *request.Request, obstacle admission.Obstacle) bool {
	return obstacle.HoldsATry() || r.Wait && obstacle != admission.None
}

func (ws *Waiters) parkOrRefuse(a *Account, r *request.Request, obstacle admission.Obstacle, cause error) (mustPark bool, _ error) {
	switch {
	case !mayWait(r, obstacle):
		return false, ws.refuse(a, r, cause)
	case !r.Wait || ws.books.Root.Figures().Waiters < ws.most:
		return true, nil
	case obstacle.HoldsATry():
		r.Wait = false // there is no place for another waiter, but it may stay as a try does
		return true, nil
	}
	return false, fmt.Errorf("%w; %d requests already wait, the most allowed", ws.refuse(a, r, cause), ws.most)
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
	for !ws.queue.IsQuiet() || !ws.Pressure.IsQuiet() {
		e, verdict := ws.queue.Next(ws.books.supply(), now)
		switch {
		case e == nil:
			return admission.Earliest(ws.queue.Deadline(), ws.Pressure.Notify(&ws.queue.Shortages, now))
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
	case w.Account.refusal != nil:
		ws.answer(w, 0, w.Account.refusal, now)
		return true
	case verdict == admission.TooLarge:
		ws.answer(w, 0, ws.tooLarge(w.Account, w.Request.Size), now)
		return true
	case verdict == admission.Deadlocked:
		ws.answer(w, 0, ws.deadlocked(w), now)
		return true
	}
	ws.attempting = w
	key, obstacle, err := ws.grantIfAdmitted(w.Account, &w.Request, w.Lazy, w)
	ws.attempting = nil
	if err != nil && mayWait(&w.Request, obstacle) {
		ws.queue.Failed(&w.entry, obstacle, ws.books.supply(), now)
		return false
	}
	ws.answer(w, key, ws.refuse(w.Account, &w.Request, err), now)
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
