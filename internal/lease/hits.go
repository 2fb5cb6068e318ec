package lease

import (
	"slices"
	"sync"

	"github.com/allot/allot/internal/ledger"
)

// This file lets a cache's entry be taken and freed without a turn.
//
// Such a lease is a handle's slot with no block. Whoever takes it writes the number of an entry into its word, and then checks that the
// entry is still ready. The actor first marks an entry as not ready, and then recalls the leases that name it, before it drops it. So one
// of the two sees the other: the caller gives up, or the actor enters its handle in the books and keeps the entry.

// MostHits is how many such leases a cache has.
const MostHits = 256

// Hits is the leases of one cache. Take and Keep are for any goroutine, and the rest for turns.
type Hits struct {
	Table *Table
	// Recalled is told the last key of a lease; the entry that it holds, or 0 if it is idle; and how often it was taken.
	Recalled func(key ledger.Key, entry uint32, takes int64)

	idle sync.Pool // of *lease
	out  roster
}

// Take gives a handle that names an entry, or 0. The caller must check the entry, and then call Keep, or free the handle.
func (h *Hits) Take(entry uint32) ledger.Key { return h.Table.takeFrom(&h.idle, entry) }

// Keep reports whether a handle from Take is still on lease, so that its entry has been kept all along. If so, it calls addr.
func (h *Hits) Keep(key ledger.Key, addr func() uintptr) bool {
	l := h.Table.leaseOf(key.Slot())
	if l == nil || generationOf(l.word.Load()) != generationOf(uint64(key)) {
		return false
	}
	l.addr.Store(addr())
	return true
}

// Len counts the leases.
func (h *Hits) Len() int { return len(h.out) }

// Add makes an idle lease of a slot, whose last key has ended, and reports whether it could.
func (h *Hits) Add(ended ledger.Key) bool {
	l := &lease{hits: h, slot: ended.Slot(), first: generationOf(uint64(ended)) + 1}
	if h.Table.placeOf(l.slot).Load() != nil || l.first == 0 {
		return false
	}
	l.word.Store(uint64(l.first) << 32)
	h.out.add(h.Table, l)
	h.idle.Put(l)
	return true
}

// HitsOf gives the leases among which a key's slot is, or nil.
func (t *Table) HitsOf(key ledger.Key) *Hits {
	if l := t.leaseOf(key.Slot()); l != nil {
		return l.hits
	}
	return nil
}

// Recall ends the lease of a key's slot.
func (h *Hits) Recall(key ledger.Key) { h.recall(h.Table.leaseOf(key.Slot())) }

// RecallOf ends the leases that hold an entry, which must no longer be ready.
func (h *Hits) RecallOf(entry uint32) {
	for _, l := range slices.Backward(h.out) {
		if word := l.word.Load(); isHeld(word) && uint32(word) == entry {
			h.recall(l)
		}
	}
}

// RecallAll ends every lease.
func (h *Hits) RecallAll() {
	for _, l := range slices.Backward(h.out) {
		h.recall(l)
	}
}

func (h *Hits) recall(l *lease) {
	word := h.out.recall(h.Table, l)
	takes := (generationOf(word) + 1 - l.first) / 2 // a take and its free each add 1
	h.Recalled(l.lastKey(word), uint32(word), int64(takes))
}
