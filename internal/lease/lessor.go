package lease

import (
	"cmp"
	"math"

	"github.com/allot/allot/internal/ledger"
)

// Books is what a Lessor needs of its actor.
type Books interface {
	// LendAhead gives a live handle to a block that counts in no figure until TakeBack, or 0.
	LendAhead(size int) (key ledger.Key, addr uintptr)
	// TakeBack is told the last key of such a block. With a size above 0 that is live, and an ordinary handle from now on.
	TakeBack(key ledger.Key, size int)
}

// Leases that are recalled before they were used much cost more than they save. Each time that happens, the lessor rests:
// it makes no lease for twice as many requests as the last time, up to this many.
const longestRest = 4096

// Lessor is the actor's side of a Table. It is for turns.
type Lessor struct {
	Table *Table
	Books Books
	// PoolSize is that of a pool's buffers, and 0 for a device. MostBytes bounds a device's leases.
	PoolSize  int
	MostBytes int64

	out      roster
	hasLent  bool  // since RecallAll
	bytes    int64 // of a device's leases
	lastRest int   // in requests
	restLeft int
}

// Any reports whether a lease was made since the last RecallAll.
func (o *Lessor) Any() bool { return o.hasLent }

// Rests counts a request that could have had a lease, and reports whether the lessor is resting and so makes none.
func (o *Lessor) Rests() bool {
	o.restLeft = max(o.restLeft-1, 0)
	return o.restLeft > 0
}

// Lend makes a lease that the caller already holds, and gives its handle, or 0. belowPeak is the room below a device's
// peak. Only the first lease of a round reads it, to set the round's credit.
func (o *Lessor) Lend(size int, belowPeak int64) ledger.Key {
	if len(o.out) == mostLeases/2 {
		o.RecallAll() // their hints may be lost
		return 0
	}
	if o.PoolSize > 0 {
		return o.lend(&lease{}, o.PoolSize, 0)
	}
	if size > mostSize || !o.Any() && belowPeak < int64(size) {
		return 0
	}
	class, blockSize := classOf(size)
	r := o.Table.round.Load()
	if r == nil {
		r = new(round)
		r.give(0, belowPeak)
	}
	if o.bytes+int64(blockSize) > o.MostBytes || !r.take(0, int64(size)) {
		return 0
	}
	key := o.lend(&lease{round: r, class: class}, blockSize, uint32(size))
	if key == 0 {
		r.give(0, int64(size))
		return 0
	}
	o.Table.round.Store(r)
	o.bytes += int64(blockSize)
	return key
}

// lend gets a block for l, and puts l out as held, with a note. It gives the handle, or 0.
func (o *Lessor) lend(l *lease, blockSize int, note uint32) ledger.Key {
	key, addr := o.Books.LendAhead(blockSize)
	if key == 0 {
		return 0
	}
	l.slot, l.first, l.blockSize = key.Slot(), generationOf(uint64(key)), uint32(blockSize)
	if o.Table.placeOf(l.slot).Load() != nil || l.first == math.MaxUint32 { // a free could not count past the last generation
		o.Books.TakeBack(key, 0)
		o.judge(0, 1)
		return 0
	}
	l.addr.Store(addr)
	l.word.Store(uint64(l.first)<<32 | uint64(note))
	o.out.add(o.Table, l)
	o.hasLent = true
	return key
}

// TakeCredit is for a block that a turn is about to lend beside a device's leases.
func (o *Lessor) TakeCredit(size int64) bool {
	r := o.Table.round.Load()
	return r == nil || r.take(0, size)
}

// GiveCredit is for such a block that has come back, or was not lent after all.
func (o *Lessor) GiveCredit(size int64) {
	if r := o.Table.round.Load(); r != nil && size > 0 {
		r.give(0, size)
	}
}

// Recall ends the lease of a key's slot, if there is one.
func (o *Lessor) Recall(key ledger.Key) {
	if l := o.Table.leaseOf(key.Slot()); l != nil && l.hits == nil {
		o.judge(o.recall(l), 1)
	}
}

// RecallAll ends every lease. The books are then exact.
func (o *Lessor) RecallAll() {
	uses, count := 0, len(o.out)
	for len(o.out) > 0 {
		uses += o.recall(o.out[len(o.out)-1])
	}
	o.Table.round.Store(nil)
	o.hasLent = false
	o.judge(uses, max(count, 1))
}

// recall gives how often the lease was taken or freed.
func (o *Lessor) recall(l *lease) (uses int) {
	word := o.out.recall(o.Table, l)
	if l.round != nil {
		o.bytes -= int64(l.blockSize)
	}
	var heldSize int
	if isHeld(word) {
		heldSize = cmp.Or(o.PoolSize, int(uint32(word)))
	}
	o.Books.TakeBack(l.lastKey(word), heldSize)
	return int(generationOf(word) - l.first)
}

// judge shortens or lengthens the next rest, by how often the leases that were just recalled had been used.
func (o *Lessor) judge(uses, leases int) {
	const worthwhile = 4
	if uses >= worthwhile*leases {
		o.lastRest /= 2
		return
	}
	o.lastRest = min(2*o.lastRest+2, longestRest)
	o.restLeft = o.lastRest
}
