package lending

import (
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/request"
)

// refuse adds the numbers to a lack of memory, and has caches hear of it. It passes any other error, or nil, through.
func (ws *Waiters) refuse(a *Account, r *request.Request, cause error) error {
	if !errors.Is(cause, core.ErrOutOfMemory) {
		return cause
	}
	if ws.Pressure.Any() {
		ws.queue.Shortages.Refused(toAdmit(a, r), ws.books.supply())
	}
	err := ws.shortage(a, r.Size, cause)
	if r.Spare {
		return fmt.Errorf("%w; it may take only what nobody needs", err)
	}
	return err
}

func (ws *Waiters) shortage(a *Account, size int, cause error) error {
	if cause == core.ErrOutOfMemory { //nolint:errorlint // only the bare sentinel has nothing to add
		cause = nil
	}
	for outer := a; outer != nil; outer = outer.parent {
		outer.Refusals++
	}
	err := ws.books.Source.Shortage(size, cause, &ws.books.Ledger)
	if budgets := ws.books.Accounts.describe(a); budgets != "" {
		return fmt.Errorf("%w%s", err, budgets)
	}
	return err
}

// unserved says what a waiter did not get, with what tells a wedged actor from a busy one.
func (ws *Waiters) unserved(w *Waiter, now time.Time) error {
	if !w.entry.Waiting() {
		return fmt.Errorf("allot: %v: nothing came", ws.books.Place)
	}
	all := ws.books.Root.Figures()
	return fmt.Errorf("%w; %d waiting for %d bytes, and nothing was freed in the last %v",
		ws.shortage(w.Account, w.Request.Size, nil), all.Waiters, all.WaitingBytes, now.Sub(ws.noFreeSince).Round(time.Millisecond))
}

func (ws *Waiters) deadlocked(w *Waiter) error {
	return fmt.Errorf("%w; every claim that holds memory waits, since the free bytes lie in pages that are partly used, and this one is the youngest",
		ws.shortage(w.Account, w.Request.Size, nil))
}

func (ws *Waiters) tooLarge(a *Account, size int) error {
	refuse := func(format string, args ...any) error {
		return fmt.Errorf("%w: %v: %d bytes asked, and %s", core.ErrTooLarge, ws.books.Place, size, fmt.Sprintf(format, args...))
	}
	f := a.Figures()
	switch {
	case !a.IsClaim():
		return refuse("the limits and the shares' Min leave %d in %s", a.Ceiling(), a.Keeper.Name())
	case a.Ceiling() < f.Limit:
		return refuse("%s may need %d, of which the shares' Min now leave %d", a.Keeper.Name(), f.Limit, a.Ceiling())
	}
	return refuse("%s holds %d of its most, %d", a.Keeper.Name(), f.Used-f.Returning, f.Limit)
}
