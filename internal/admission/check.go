package admission

import (
	"cmp"
	"errors"
	"fmt"
	"math"
)

// Check reports the first invariant that does not hold, in the queue or in one of its budgets. It reads everything, so it is
// for tests.
func (q *Queue) Check() error {
	budgets := appendInner(nil, q.root)
	bytes := map[*Budget]int64{}
	for e := range q.waiters.All() {
		for b := e.Budget; b != nil; b = b.parent {
			bytes[b] += e.Size
		}
		if e.bucket != e.Budget.member().interior.order.byKey[e.key()] || e.rank().before(e.bucket.rank) || e.bucket.own != e.bucket.summarizeOwn() {
			return fmt.Errorf("the bucket of entry %d is stale", e.Ticket)
		}
		if r := &e.bucket.setback; r.stands() != (r.inLine.Line() != nil) {
			return fmt.Errorf("entry %d was refused, and would never be retried", e.Ticket)
		}
	}
	unusedMins, holders := map[*Budget]Amount{}, 0
	for _, b := range budgets {
		unusedMins[b.parent] = unusedMins[b.parent].plus(b.reserved()).minus(b.used)
		holders += oneIf(b.IsClaim() && (b.blocks > 0 || b.claim.hasEntries))
	}
	if counted := q.root.interior.jam.holders; holders != counted {
		return fmt.Errorf("%d claims hold memory, and %d are counted", holders, counted)
	}
	for _, b := range append(budgets, q.root) {
		if bytes[b] != b.waitingBytes || unusedMins[b] != b.unusedMins || b.returning > b.used.Bytes || b.taken().Bytes-b.returning > b.given {
			return fmt.Errorf("a budget has %+v, with %d bytes waited for and %d set aside", b.Figures(), bytes[b], unusedMins[b])
		}
		if b.interior != nil {
			if err := b.checkInterior(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *Budget) checkInterior() error {
	d := &b.interior.drain
	if lasting := d.lasting.of(rank{priority: math.MinInt}).bytes; d.passing < 0 || d.passing > b.used.Bytes || lasting > b.taken().Bytes {
		return fmt.Errorf("%d lasting and %d passing bytes, of %d taken", lasting, d.passing, b.taken())
	}
	if d.head != nil && (!d.head.Waiting() || d.head.drainedIn != b) {
		return errors.New("there is a drain for an entry that has left")
	}
	return cmp.Or(b.interior.order.tree.Check(), b.interior.shares.tree.Check(), b.interior.bank.tree.Check())
}

func appendInner(budgets []*Budget, b *Budget) []*Budget {
	for inner := range b.Inner() {
		budgets = appendInner(append(budgets, inner), inner)
	}
	return budgets
}
