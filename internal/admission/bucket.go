package admission

import (
	"math/bits"

	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/treap"
)

// A bucket is the waiters that ask for exactly the same, oldest first. Only its first is ever considered, so equal requests
// keep their order, and a hundred thousand of them cost no more than one. In a claim, sizes of the same power of two count as
// equal, because each change in a claim refreshes all its buckets.
type bucket struct {
	queue   *Queue
	key     Request
	entries line.Line[*Entry]
	rank    rank // of the first entry

	node     treap.Node[*bucket]
	own, all summary // of this bucket, and of its subtree

	setback setback
	inClaim line.Entry[*bucket]
}

func (r Request) key() Request {
	if r.Budget.IsClaim() {
		r.Size, r.Extent, r.Worst, r.Shape = int64(bits.Len64(uint64(r.Size))), 0, 0, 0
	}
	return r
}

func (b *bucket) first() *Entry { return b.entries.Oldest().Value }

func (b *bucket) firstOrNil() *Entry {
	if b == nil {
		return nil
	}
	return b.first()
}

// refresh follows any change in the bucket but that of its first entry.
func (b *bucket) refresh() {
	b.own = b.summarizeOwn()
	b.node.Update()
	b.queue.touch(b.key.Budget)
}

// Before implements treap.Item.
func (b *bucket) Before(other *bucket) bool { return b.rank.before(other.rank) }

// Summarize implements treap.Item.
func (b *bucket) Summarize(left, right *bucket) bool {
	return b.all.cover(&b.own, left.subtree(), right.subtree())
}

func (b *bucket) subtree() *summary {
	if b == nil {
		return &emptySummary
	}
	return &b.all
}

// find gives the first bucket of a subtree that matches, or nil. What matches a bucket must match any summary of it.
func (b *bucket) find(matches func(*summary) bool) *bucket {
	if b == nil || !matches(&b.all) {
		return nil
	}
	left, right := b.node.Children()
	if found := left.find(matches); found != nil {
		return found
	}
	if matches(&b.own) {
		return b
	}
	return right.find(matches)
}
