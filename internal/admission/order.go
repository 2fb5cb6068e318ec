package admission

import (
	"math"

	"github.com/allot/allot/internal/treap"
)

// A rank is a place in the order of service.
type rank struct {
	priority    int
	age, ticket uint64 // the age is the ticket of its claim, or else its own
}

func (r rank) before(other rank) bool {
	if r.priority != other.priority {
		return r.priority > other.priority
	}
	return r.age < other.age || r.age == other.age && r.ticket < other.ticket
}

// foremost is ahead of every waiter.
var foremost = rank{priority: math.MaxInt}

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
func (o *order) summary() *summary { return o.tree.Root().subtree() }

func (o *order) first() *bucket { return o.tree.First() }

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
