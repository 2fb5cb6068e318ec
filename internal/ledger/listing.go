package ledger

import (
	"iter"
	"time"

	"github.com/allot/allot/internal/admission"
)

// This file has what only reports read.
//
// A block that is freed while it is pinned still takes memory, and a report must say whose it was. So its last handle lingers: the key
// is stale at once, but the slot keeps its note, its time and its seat in the rosters until the last pin goes.

// Enroll lists a new handle under the share or claim of its block. Each handle of such a block must be enrolled.
func (l *Ledger) Enroll(k Key, in *admission.Budget) { l.rosters.Add(k.Slot(), in) }

// SetSince notes when a handle was made. A ledger must be told that of all its handles, or of none.
func (l *Ledger) SetSince(k Key, since time.Time) {
	*l.since.Reach(k.Slot()) = since.UnixNano()
}

// Since gives the time of SetSince, or the zero time.
func (l *Ledger) Since(k Key) time.Time {
	if !l.since.Has(k.Slot()) {
		return time.Time{}
	}
	return time.Unix(0, *l.since.At(k.Slot()))
}

// linger keeps the slot of a pinned block's last handle.
func (l *Ledger) linger(slot uint32, id BlockID) {
	b := l.Block(id)
	b.lingering = slot
	*l.lingersFor.Reach(slot) = id
	if note := l.handles.At(slot).note; note != 0 {
		l.notes.entries.At(uint32(note)).bytes -= int64(b.notedSize()) // a refusal names only tags that can still be freed
	}
}

// Unlist takes a block that is freed and pinned out of the listings, if it is in them. Call it before its Budget changes.
func (l *Ledger) Unlist(id BlockID) {
	b := l.Block(id)
	slot := b.lingering
	if slot == 0 {
		return
	}
	b.lingering, *l.lingersFor.At(slot) = 0, 0
	if note := l.handles.At(slot).note; note != 0 {
		l.notes.remove(note, 0)
	}
	if b.Budget != 0 {
		l.rosters.Remove(slot)
	}
	l.recycle(slot)
}

// Page yields a part of the handles in a budget and those inside it, with their blocks; see Rosters. Where the block IsFreed the
// handle only lingers, and its key is good for nothing but Note, NoteNumber and Since.
func (l *Ledger) Page(in *admission.Budget, from, to int) (handles iter.Seq2[Key, BlockID], more bool) {
	numbers, more := l.rosters.Page(in, from, to, l.handles.Len())
	return func(yield func(Key, BlockID) bool) {
		for slot := range numbers {
			if id := l.listedIn(slot); id != 0 && !yield(l.key(slot), id) {
				return
			}
		}
	}, more
}

// listedIn gives the block of a slot whose handle is live or lingers, or 0.
func (l *Ledger) listedIn(slot uint32) BlockID {
	id := l.handles.At(slot).block
	if id == 0 && l.lingersFor.Has(slot) {
		return *l.lingersFor.At(slot)
	}
	return id
}
