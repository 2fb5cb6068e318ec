// Package lease lets callers check a handle, and take and free a buffer, without a turn. The actor stays the owner of all.
//
// A check reads an entry that the actor has published for the handle's slot. It loads the word, the address, and the word again;
// the actor clears the word before the handle ends, and generations never repeat. So the address was the live handle's.
//
// A lease is a block and a handle slot that the actor has lent ahead. Its one word says whether it is idle or held, and under which
// generation. It is correct because:
//
//   - A take and a free are each one compare-and-swap of that word, so one caller has the block at a time, and a handle is freed once.
//   - The actor recalls a lease by swapping the word for 0, for good. It learns the last state, and enters that in its books. Every
//     later take or free fails, and takes a turn. So no free goes unseen, and no wake-up is lost.
//   - The actor recalls all leases before it parks, refuses, counts or closes, and makes none while anybody waits.
//   - Hints, which are per-core lists of leases that were idle, only say where to try.
//     To lose one, or to follow a stale one, costs a turn and never a buffer.
//   - While a message is queued nothing here succeeds, so a call still comes after the messages that were sent before it.
//
// For example, a pool lends a block ahead under generation 1, held. Its holder frees it, which makes the word 2, idle. Another caller
// takes it, which makes the word 3, and that caller's handle has generation 3. A second Free of the first handle finds the wrong
// generation, takes a turn, and is refused there.
//
// credit.go says how a device's peak stays exact. The tests run this code through its interleavings.
package lease

import (
	"cmp"
	"math"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/internal/ledger"
)

const (
	chunkBits  = 9
	mostLeases = 4096
)

// The word of an entry is 0, or has the handle's generation, a note, and this bit.
const published = 1

// MostNote is the largest note that an entry can have.
const MostNote = 1<<31 - 1

type entry struct {
	word atomic.Uint64
	addr atomic.Uintptr
}

// Chunks never move and hold no pointers.
type chunk [1 << chunkBits]entry

// Table is the side of one actor that any goroutine may use. Publish and Unpublish are for its turns.
type Table struct {
	// Posted counts the messages that have yet to have their turn.
	Posted atomic.Int32
	// Works counts the stream works that pin blocks. While there are any, an address is not enough for the CPU to use a block:
	// only a turn knows whether it must wait.
	Works  atomic.Int32
	chunks atomic.Pointer[[]atomic.Pointer[chunk]]
	leases atomic.Pointer[[mostLeases]atomic.Pointer[lease]] // by slot, modulo their number
	round  atomic.Pointer[round]                             // nil while a device has no leases

	idle   sync.Pool     // of *lease: a pool's hints
	byCore sync.Pool     // of *coreHints: a device's
	cores  atomic.Uint32 // counts the coreHints that were made
}

// A lease never changes but for its word, and is never used for another block. Those of Hits are the exception.
type lease struct {
	// The generation is odd while it is held. Beside it is a note: a device's size as requested, a cache's entry, or what a
	// queue knows of the packet. 0 means recalled.
	word      atomic.Uint64
	addr      atomic.Uintptr
	hits      *Hits // nil unless it is for the entries of a cache
	slot      uint32
	index     uint32 // in its roster
	round     *round // nil in a pool
	class     int
	blockSize uint32
	first     uint32   // its generation when it was made
	_         [72]byte // each has cache lines of its own
}

// A word has a generation in its high half, as a key does, and a note in its low half.
const generationStep, noteMask = 1 << 32, math.MaxUint32

func generationOf(word uint64) uint32 { return uint32(word >> 32) }
func isHeld(word uint64) bool         { return word&generationStep != 0 }

func (t *Table) entry(slot uint32) *entry {
	chunks := t.chunks.Load()
	if chunks == nil || int(slot>>chunkBits) >= len(*chunks) {
		return nil
	}
	c := (*chunks)[slot>>chunkBits].Load()
	if c == nil {
		return nil
	}
	return &c[slot%(1<<chunkBits)]
}

func (t *Table) makeEntry(slot uint32) *entry {
	if e := t.entry(slot); e != nil {
		return e
	}
	at, old := int(slot>>chunkBits), cmp.Or(t.chunks.Load(), new([]atomic.Pointer[chunk]))
	if at >= len(*old) {
		grown := make([]atomic.Pointer[chunk], 2*at+1)
		for i := range *old {
			grown[i].Store((*old)[i].Load())
		}
		t.chunks.Store(&grown)
	}
	(*t.chunks.Load())[at].Store(new(chunk))
	return t.entry(slot)
}

// Publish lets Find see a live handle that is not on lease, or changes its note.
func (t *Table) Publish(key ledger.Key, addr uintptr, note uint32) {
	e := t.makeEntry(key.Slot())
	if e.addr.Load() != addr {
		e.addr.Store(addr)
	}
	e.word.Store(uint64(key)&^noteMask | uint64(note)<<1 | published)
}

// Unpublish must come before the end of a handle that may have been published.
func (t *Table) Unpublish(key ledger.Key) {
	if e := t.entry(key.Slot()); e != nil && e.word.Load() != 0 {
		e.word.Store(0)
	}
}

// placeOf gives where the lease of a slot goes. It is for turns.
func (t *Table) placeOf(slot uint32) *atomic.Pointer[lease] {
	if t.leases.Load() == nil {
		t.leases.Store(new([mostLeases]atomic.Pointer[lease]))
	}
	return &t.leases.Load()[slot%mostLeases]
}

// leaseOf gives the lease of a slot, or nil.
func (t *Table) leaseOf(slot uint32) *lease {
	if leases := t.leases.Load(); leases != nil {
		if l := leases[slot%mostLeases].Load(); l != nil && l.slot == slot {
			return l
		}
	}
	return nil
}

// Find gives the address of a live handle's block. If it is not found, the handle may be live all the same.
func (t *Table) Find(key ledger.Key) (addr uintptr, note uint32, found bool) {
	if t.Posted.Load() != 0 {
		return 0, 0, false
	}
	generation := generationOf(uint64(key))
	if l := t.leaseOf(key.Slot()); l != nil {
		word := l.word.Load()
		return l.addr.Load(), uint32(word), generationOf(word) == generation && isHeld(word)
	}
	e := t.entry(key.Slot())
	if e == nil {
		return 0, 0, false
	}
	word := e.word.Load()
	addr = e.addr.Load()
	return addr, uint32(word) >> 1, word != 0 && generationOf(word) == generation && e.word.Load() == word
}

// Leased reports whether a key's slot is on lease, and if so whether that key holds it. It is for turns.
func (t *Table) Leased(key ledger.Key) (leased, held bool) {
	l := t.leaseOf(key.Slot())
	return l != nil, l != nil && generationOf(l.word.Load()) == generationOf(uint64(key))
}

// Holder reports whether a slot is on lease. If so it gives the key that holds it, or 0, and the size that a device's holder asked for.
// It is for turns.
func (t *Table) Holder(slot uint32) (key ledger.Key, size int, leased bool) {
	l := t.leaseOf(slot)
	if l == nil {
		return 0, 0, false
	}
	if word := l.word.Load(); isHeld(word) {
		return l.lastKey(word), int(uint32(word)), true
	}
	return 0, 0, true
}

// SetNote gives a handle that is on lease its first note, and reports whether it could. It is for turns.
func (t *Table) SetNote(key ledger.Key, note uint32) bool {
	l, word := t.leaseOf(key.Slot()), uint64(key)&^noteMask
	return l != nil && l.word.CompareAndSwap(word, word|uint64(note))
}

// take makes an idle lease held, with a note. It gives the new handle, or 0 if the lease was not idle.
func (l *lease) take(note uint32) ledger.Key {
	word := l.word.Load()
	next := word + generationStep
	if word == 0 || isHeld(word) || generationOf(next) == math.MaxUint32 || !l.word.CompareAndSwap(word, next|uint64(note)) {
		return 0
	}
	return ledger.Key(next | uint64(l.slot))
}

// A take follows this many stale hints at most.
const mostHints = 8

// Take gives a handle to an idle buffer of a pool, or 0.
func (t *Table) Take() ledger.Key { return t.takeFrom(&t.idle, 0) }

// takeFrom takes one of the leases that some hints name, or gives 0.
func (t *Table) takeFrom(hints *sync.Pool, note uint32) ledger.Key {
	for i := 0; i < mostHints && t.Posted.Load() == 0; i++ {
		l, _ := hints.Get().(*lease)
		if l == nil {
			break
		}
		if key := l.take(note); key != 0 {
			return key
		}
	}
	return 0
}

// MayHaveLeases is false until the first is made. It is inlined, and so spares most devices a call of Free.
func (t *Table) MayHaveLeases() bool { return t.leases.Load() != nil }

// Free ends a handle that is on lease, and reports whether it has.
func (t *Table) Free(key ledger.Key) bool {
	l := t.leaseOf(key.Slot())
	if l == nil || t.Posted.Load() != 0 {
		return false
	}
	word := l.word.Load()
	if !isHeld(word) || generationOf(word) != generationOf(uint64(key)) || !l.word.CompareAndSwap(word, word&^noteMask+generationStep) {
		return false
	}
	switch {
	case l.hits != nil:
		l.hits.idle.Put(l)
	case l.round == nil:
		t.idle.Put(l)
	default:
		t.keep(l, int64(uint32(word)))
	}
	return true
}
