package admission

import (
	"math"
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
	all := b.own
	if left != nil {
		all.include(&left.all)
	}
	if right != nil {
		all.include(&right.all)
	}
	changed := all != b.all
	b.all = all
	return changed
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

// An order is buckets in the order of service.
type order struct {
	tree   treap.Tree[*bucket]
	byKey  map[Request]*bucket
	unused *bucket // so that one waiter after another allocates nothing
}

func (o *order) find(matches func(*summary) bool) *bucket { return o.tree.Root().find(matches) }

// hasBetween reports whether a bucket has a rank of from or behind it, and ahead of until.
func (o *order) hasBetween(from, until rank) bool {
	for b := o.tree.Root(); b != nil; {
		left, right := b.node.Children()
		switch {
		case b.rank.before(from):
			b = right
		case !b.rank.before(until):
			b = left
		default:
			return true
		}
	}
	return false
}

// hasAgeBetween is hasBetween for ranks of priority 0, among the buckets that have the first one's priority.
func (o *order) hasAgeBetween(from, until rank) bool {
	if until.priority > 0 || from.priority < 0 {
		return false
	}
	if from.priority > 0 {
		from = rank{}
	}
	if until.priority < 0 {
		until = rank{age: math.MaxUint64}
	}
	from.priority = o.first().rank.priority
	until.priority = from.priority
	return o.hasBetween(from, until)
}

// summary covers all the buckets.
func (o *order) summary() *summary {
	if o.tree.Root() == nil {
		return &emptySummary
	}
	return &o.tree.Root().all
}

func (o *order) first() *bucket { return o.find(func(*summary) bool { return true }) }

func (o *order) add(q *Queue, e *Entry) {
	b := o.byKey[e.key()]
	if b == nil {
		b = o.newBucket(e.key())
		b.queue = q
	}
	e.bucket = b
	b.entries.Join(&e.inBucket, e)
	if b.entries.Len() == 1 {
		o.insert(b)
	}
}

func (o *order) newBucket(key Request) *bucket {
	b := o.unused
	o.unused = nil
	if b == nil {
		b = new(bucket)
	}
	if o.byKey == nil {
		o.byKey = map[Request]*bucket{}
	}
	b.key, o.byKey[key] = key, b
	if key.Budget.IsClaim() {
		key.Budget.claim.buckets.Join(&b.inClaim, b)
	}
	return b
}

func (o *order) insert(b *bucket) {
	b.rank, b.own = b.first().rank(), b.summarizeOwn()
	o.tree.Insert(&b.node, b)
}

func (o *order) remove(e *Entry) {
	b, wasFirst := e.bucket, e.bucket.first() == e
	e.inBucket.Leave()
	e.bucket = nil
	if !wasFirst {
		return
	}
	b.setback.forget()
	o.tree.Remove(&b.node)
	if b.entries.Len() > 0 {
		o.insert(b)
		return
	}
	delete(o.byKey, b.key)
	b.inClaim.Leave()
	b.key, o.unused = Request{}, b
}
