package lending

import (
	"time"

	"github.com/allot/allot/internal/ledger"
)

// This file serves the plain requests of an exhausted pool, without the queue.
//
// The problem: the queue orders any mix of sizes, priorities and budgets, which takes longer than the rest of a pool's cycle.
//
// The rule: while all that wait are alike, they stand in a line, and each buffer that comes back goes to its head. Before any other
// kind of turn they move to the queue, with the times at which they came. So nothing else needs to know of the line.

// The line moves to the queue in one turn, which must be short.
const longestLine = 2048

// MayLineUp reports whether a newcomer that is plain would be served after all that wait.
func (ws *Waiters) MayLineUp() bool {
	if ws.plain.Len() >= longestLine {
		return false
	}
	queued := ws.queue.Len()
	return (queued == 0 || ws.queuedArePlain) && queued+ws.plain.Len() < ws.most && ws.books.Root.Figures().Returning == 0
}

// LineUp is Park for such a newcomer.
func (ws *Waiters) LineUp(w *Waiter, now time.Time) {
	w.entry.Since = now
	ws.plain.Join(&w.inLine, w)
}

// HasLine reports whether a request has lined up.
func (ws *Waiters) HasLine() bool { return ws.plain.Len() > 0 }

// HandOver gives an idle buffer to the head of the line, once those in the queue have been served. It gives that waiter, whom the caller
// must answer with the key, or nil.
func (ws *Waiters) HandOver(now time.Time) (*Waiter, ledger.Key) {
	w, root := ws.plain.Oldest().Value, ws.books.Root
	if ws.queue.Len() > 0 || ws.books.Source.Supply().Free == 0 || w.Reply.Abandoned() {
		return nil, 0
	}
	memory, _, _ := ws.books.Source.Take(ws.books.want(root, &w.Request, nil)) // one is idle
	w.inLine.Leave()
	root.Waited += now.Sub(w.entry.Since)
	ws.noFreeSince, ws.returned = now, ws.books.returned
	return w, ws.books.lend(root, &w.Request, w.Request.Size, memory, 0, nil)
}

// QueueTheLine moves the line to the queue.
func (ws *Waiters) QueueTheLine() {
	noFreeSince := ws.noFreeSince
	for w := range ws.plain.All() {
		w.inLine.Leave()
		ws.Park(w, w.entry.Since)
	}
	if noFreeSince.After(ws.noFreeSince) {
		ws.noFreeSince = noFreeSince
	}
	ws.queuedArePlain = true
}
