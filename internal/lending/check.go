package lending

import (
	"cmp"
	"fmt"
)

// Check reports the first invariant of the waiters or the books that does not hold. It is for tests.
func (ws *Waiters) Check() error {
	if queued := ws.queue.Len(); queued != ws.byID.Len() {
		return fmt.Errorf("%d requests are queued and %d known", queued, ws.byID.Len())
	}
	for owner, waiters := range ws.byOwner {
		for w := range waiters.All() {
			if w.owner != owner || !w.Parked() {
				return fmt.Errorf("a waiter of owner %d (parked: %t) is listed under owner %d", w.owner, w.Parked(), owner)
			}
		}
	}
	if held, used := ws.books.heldBytes(), ws.books.Root.Figures().Used; held != used {
		return fmt.Errorf("the blocks hold %d bytes, and %d are charged", held, used)
	}
	return cmp.Or(ws.queue.Check(), ws.books.Ledger.Check())
}

func (b *Books) heldBytes() (sum int64) {
	for block := range b.Ledger.Blocks() {
		if block.IsCounted() && !block.Leaving {
			sum += int64(block.Size)
		}
	}
	for _, watch := range b.Resizes.watches {
		sum += int64(watch.tail)
	}
	for _, block := range b.spent {
		if block.IsCounted() && !block.uncounted && !block.Leaving {
			sum += int64(block.Size)
		}
	}
	return sum
}
