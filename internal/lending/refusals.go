package lending

import (
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/request"
)

// This file words the errors of requests that get no memory.

// refuse adds the numbers to a lack of memory, and has caches hear of it. It passes any other error, or nil, through.
func (ws *Waiters) refuse(in *admission.Budget, r *request.Request, cause error) error {
	if !errors.Is(cause, core.ErrOutOfMemory) {
		return cause
	}
	if ws.queue.HasCaches() {
		ws.books.Observe()
		ws.queue.Refused(ws.books.toAdmit(in, r))
	}
	around := ws.books.circumstances(in, int64(r.Size))
	around.spare = r.Spare
	return ws.shortageIn(in, r.Size, cause, around)
}

// shortage is the error of a waiter, whose caller adds why it waited.
func (ws *Waiters) shortage(w *Waiter) error {
	return ws.shortageIn(w.Budget, w.Request.Size, nil, ws.books.circumstances(w.Budget, 0))
}

func (ws *Waiters) shortageIn(in *admission.Budget, size int, cause error, around Circumstances) error {
	if cause == core.ErrOutOfMemory { //nolint:errorlint // only the bare sentinel has nothing to add
		cause = nil
	}
	for outer := in; outer != nil; outer = outer.Parent() {
		outer.Refusals++
	}
	return ws.books.Source.Shortage(size, cause, around, viewOf(in))
}

// unserved says what a waiter did not get, with what tells a wedged actor from a busy one.
func (ws *Waiters) unserved(w *Waiter, now time.Time) error {
	if !w.entry.Waiting() {
		return fmt.Errorf("allot: %v: nothing came", ws.books.Place)
	}
	all := ws.books.Root.Figures()
	return fmt.Errorf("%w; %s; %d waiting for %d bytes, and nothing was freed in the last %v",
		ws.shortage(w), ws.Reason(w, w.Budget).Sentence, all.Waiters, all.WaitingBytes, now.Sub(ws.noFreeSince).Round(time.Millisecond))
}

func (ws *Waiters) deadlocked(w *Waiter) error {
	return fmt.Errorf("%w; every claim that holds memory waits, and the buffers of this one keep more pages than was forecast",
		ws.shortage(w))
}

func (ws *Waiters) tooLarge(r admission.Request) error {
	refuse := func(format string, args ...any) error {
		text := fmt.Sprintf(format, args...)
		if room := ws.books.describeRoom(); room != "" && r.Needs() > ws.books.Root.Ceiling() {
			text += "; " + room
		}
		return fmt.Errorf("%w: %v: %d bytes asked, and %s", core.ErrTooLarge, ws.books.Place, r.Size, text)
	}
	in, f := r.Budget, r.Budget.Figures()
	switch {
	case r.Size <= in.Ceiling() && r.Extent > in.FootprintCeiling():
		return refuse("they would keep %d in whole pages or chunks, of the %d that %s may", r.Extent, in.FootprintCeiling(), in.Keeper.Name())
	case !in.IsClaim():
		return refuse("the limits and the shares' Min leave %d in %s", in.Ceiling(), in.Keeper.Name())
	case in.Ceiling() < f.Limit:
		return refuse("%s may need %d, of which the shares' Min now leave %d", in.Keeper.Name(), f.Limit, in.Ceiling())
	}
	return refuse("%s holds %d of its most, %d", in.Keeper.Name(), f.Used-f.Returning, f.Limit)
}

// RefuseWhere fails, for lack of memory, each waiter for which why gives a cause.
func (ws *Waiters) RefuseWhere(why func(*admission.Entry) string, now time.Time) {
	for e := range ws.queue.Waiters() {
		if cause := why(e); cause != "" {
			w := ws.waiterOf(e)
			ws.answer(w, 0, fmt.Errorf("%w; %s%s", ws.shortage(w), cause, ws.books.roomIfShortOf(e.Needs())), now)
		}
	}
}

// RefuseAbove fails the waiters up to a ticket that ask for more than most, with the error that tooLarge gives for each.
func (ws *Waiters) RefuseAbove(most int64, lastTicket uint64, now time.Time, tooLarge func(size int) error) {
	for e := range ws.queue.Waiters() {
		if e.Size > most && e.Ticket <= lastTicket {
			ws.answer(ws.waiterOf(e), 0, tooLarge(int(e.Size)), now)
		}
	}
}
