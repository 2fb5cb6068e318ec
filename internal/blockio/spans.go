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
	from, to int
}

func (s span) isQueued() bool { return s.work.Number.Load() != 0 }

// name records that a work names some bytes of a block. Mostly all work on a block names the same bytes, on one stream. Then the last
// two works stand for all, the later of which may not be queued yet, and the block needs no spans.
func (u *use) name(w *handle.Work, from, to int) {
	if len(u.spans) == 0 && !u.mixed && (u.alike[1] == nil || u.from == from && u.to == to) {
		if u.alike[1] != w {
			u.alike[0], u.alike[1], u.from, u.to = u.alike[1], w, from, to
		}
		return
	}
	u.spans, u.alike = append(u.allSpans(), span{w, from, to}), [2]*handle.Work{}
}

// allSpans gives a block's spans, in whichever way they are kept.
func (u *use) allSpans() []span {
	spans := u.spans
	for _, w := range u.alike {
		if w != nil {
			spans = append(spans, span{w, u.from, u.to})
		}
	}
	return spans
}

// forget drops the spans at the front whose work has ended. Those further back go when they get there.
func (ws *Works) forget(u *use) {
	for len(u.spans) > 1 && ws.pinned[u.spans[0].work] == nil {
		u.spans[0], u.spans = span{}, u.spans[1:]
	}
}

// queuedOn gives the last work of each stream that has named a byte of a live handle's range.
func (ws *Works) queuedOn(ref handle.Ref) (last []*handle.Work) {
	id := ws.blocks.books.Ledger.Find(ref.Key())
	if !ws.uses.Has(uint32(id)) {
		return nil
	}
	u := ws.useAt(id)
	for _, s := range slices.Backward(u.allSpans()) {
		if s.to <= ref.Offset() || ref.Offset()+ref.Size() <= s.from || !s.isQueued() || ws.pinned[s.work] == nil {
			continue
		}
		if !u.mayWrite && ws.isAbandoned(s.work) { // it never ends, and leaves these bytes as they are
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
