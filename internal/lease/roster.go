package lease

import "github.com/allot/allot/internal/ledger"

// A roster is the leases that a Lessor or a Hits has out. Only turns use it.
type roster []*lease

// add lets callers use a lease whose slot, first generation and word are set. Its place in the table must be vacant.
func (r *roster) add(t *Table, l *lease) {
	l.index = uint32(len(*r))
	*r = append(*r, l)
	t.placeOf(l.slot).Store(l)
}

// recall ends a lease for good, and gives its last word.
func (r *roster) recall(t *Table, l *lease) uint64 {
	word := l.word.Swap(0)
	t.placeOf(l.slot).Store(nil)
	last := (*r)[len(*r)-1]
	(*r)[l.index], last.index = last, l.index
	*r = (*r)[:len(*r)-1]
	return word
}

// lastKey gives the handle that holds the lease under a word or, if the word says idle, the handle that held it last.
func (l *lease) lastKey(word uint64) ledger.Key {
	if !isHeld(word) {
		word -= generationStep
	}
	return ledger.Key(word&^noteMask | uint64(l.slot))
}
