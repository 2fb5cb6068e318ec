package admission

import (
	"errors"
	"fmt"
)

// Check reports the first invariant that does not hold. It reads everything, so it is for tests.
func (q *Queue) Check() error {
	b := &q.root
	var lasting int64
	for _, c := range b.drain.lasting {
		if c.bytes < lasting {
			return fmt.Errorf("a cohort has %d bytes, and the one before it %d", c.bytes, lasting)
		}
		lasting = c.bytes
	}
	if passing := b.drain.passing; passing < 0 || lasting+passing > b.used || b.used > b.limit {
		return fmt.Errorf("%d lasting and %d passing bytes, of %d used under a limit of %d", lasting, passing, b.used, b.limit)
	}
	if head := b.drain.head; head != nil && !head.Waiting() {
		return errors.New("there is a drain for an entry that has left")
	}
	var bytes int64
	for e := range q.waiters.All() {
		bytes += e.Size
		if e.bucket != b.order.byKey[e.Request] || e.bucket.rank.ticket > e.Ticket || e.bucket.own != e.bucket.sizes() {
			return fmt.Errorf("the bucket of entry %d is stale", e.Ticket)
		}
		if r := &e.bucket.refusal; r.stands() != (r.inLine.Line() != nil) {
			return fmt.Errorf("entry %d was refused, and would never be retried", e.Ticket)
		}
	}
	if bytes != q.waitingBytes {
		return fmt.Errorf("%d bytes are waited for, and %d are counted", bytes, q.waitingBytes)
	}
	return b.order.tree.Check()
}
