package lease

import "github.com/allot/allot/internal/ledger"

// books has one block for each slot, at 100 times its number.
type books struct {
	next        ledger.Key
	held, freed []ledger.Key
	heldBytes   int
}

func (b *books) LendAhead(int) (ledger.Key, uintptr) {
	b.next++
	return generationStep | b.next, 100 * uintptr(b.next)
}

func (b *books) TakeBack(key ledger.Key, size int) {
	if size > 0 {
		b.held, b.heldBytes = append(b.held, key), b.heldBytes+size
	} else {
		b.freed = append(b.freed, key)
	}
}
