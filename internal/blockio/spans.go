package blockio

import (
	"slices"

	"github.com/allot/allot/internal/handle"
)

// This file finds the stream work that a use of a buffer by the CPU must wait for.
//
// That is the earlier work that named the same bytes, and no other. A kernel that writes the first half of a block holds up a ReadAt
// of that half, and not one of the second. Work counts only once it is on its stream, when its Run has returned; so a launch may
// still write its own buffers. A stream completes its work in order, so the last of each stream stands for all of it.

// A span is the bytes of a block that one work has named.
type span struct {
	work     *handle.Work
	pinned   *pinned // what this actor knows of that work
	from, to int
}

func (s span) isQueued() bool { return s.work.Number.Load() != 0 }

// name adds a span. A loop that names the same bytes again and again keeps only three, since a later work stands for an earlier one.
func (u *use) name(next span) {
	if n := len(u.spans); n >= 2 {
		earlier, later := u.spans[n-2], u.spans[n-1]
		isCovered := later.from <= earlier.from && earlier.to <= later.to && earlier.isQueued() && later.isQueued()
		if isCovered && earlier.work.Stream == later.work.Stream && earlier.work.Number.Load() <= later.work.Number.Load() {
			u.spans[n-2], u.spans[n-1] = later, next
			return
		}
	}
	u.spans = append(u.spans, next)
}

// forget drops the spans at the front whose work has ended. Those further back go when they get there.
func (u *use) forget() {
	for len(u.spans) > 1 && u.spans[0].pinned.ended {
		u.spans[0], u.spans = span{}, u.spans[1:]
	}
}

// queuedOn gives the last work of each stream that has named a byte of a live handle's range.
func (ws *Works) queuedOn(ref handle.Ref) (last []*handle.Work) {
	id := ws.blocks.books.Ledger.Find(ref.Key())
	if int(id) >= len(ws.uses) {
		return nil
	}
	u := &ws.uses[id]
	for _, s := range slices.Backward(u.spans) {
		if s.to <= ref.Offset() || ref.Offset()+ref.Size() <= s.from || !s.isQueued() || s.pinned.ended {
			continue
		}
		switch at := slices.IndexFunc(last, func(w *handle.Work) bool { return w.Stream == s.work.Stream }); {
		case !u.mixed: // the spans are in the order of one stream
			return []*handle.Work{s.work}
		case at < 0:
			last = append(last, s.work)
		case s.work.Number.Load() > last[at].Number.Load():
			last[at] = s.work
		}
	}
	return last
}

// afterEnd has then called in the turn that ends a work from queuedOn.
func (ws *Works) afterEnd(w *handle.Work, then func()) {
	ws.pinned[w].then = append(ws.pinned[w].then, then)
}
