package admission

import (
	"math"

	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/treap"
)

// A bucket is the waiters that ask for exactly the same, oldest first. Only its first is ever considered, so equal requests
// keep their order, and a hundred thousand of them cost no more than one.
type bucket struct {
	key     Request
	entries line.Line[*Entry]
	rank    rank // of the first entry

	node     treap.Node[*bucket]
	own, all smallest // of this bucket, and of its subtree

	refusal refusal
}

// smallest has the least size that is asked for, among the buckets that each kind of search may find.
type smallest struct {
	any       int64
	untried   int64 // the source has not refused it, or has changed since
	overdue   int64 // untried, and no drain may hold it back
	drainable int64 // a drain may be started for it
	refused   int64
}

// nothing is the size of a request that is not there. It fits nowhere.
const nothing = math.MaxInt64

var noSizes = smallest{nothing, nothing, nothing, nothing, nothing}

func (s *smallest) include(other *smallest) {
	s.any = min(s.any, other.any)
	s.untried = min(s.untried, other.untried)
	s.overdue = min(s.overdue, other.overdue)
	s.drainable = min(s.drainable, other.drainable)
	s.refused = min(s.refused, other.refused)
}

func (b *bucket) first() *Entry { return b.entries.Oldest().Value }

func (b *bucket) sizes() smallest {
	e, s := b.first(), noSizes
	s.any = e.Size
	if b.refusal.stands() {
		s.refused = e.Size
	} else {
		s.untried = e.Size
	}
	if e.overdue {
		s.overdue = s.untried
	}
	if !e.Passive && !b.refusal.hopeless {
		s.drainable = e.Size
	}
	return s
}

// refresh follows any change in the bucket but that of its first entry.
func (b *bucket) refresh() {
	b.own = b.sizes()
	b.node.Update()
}

// Before implements treap.Item: by priority, and then by age.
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

// find gives the first bucket of a subtree that matches, or nil. What matches some sizes must match all smaller ones.
func (b *bucket) find(matches func(*smallest) bool) *bucket {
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
	tree  treap.Tree[*bucket]
	byKey map[Request]*bucket
	spare *bucket // so that one waiter after another allocates nothing
}

func (o *order) find(matches func(*smallest) bool) *bucket { return o.tree.Root().find(matches) }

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

func (o *order) add(e *Entry) {
	b := o.byKey[e.Request]
	if b == nil {
		b = o.newBucket(e.Request)
	}
	e.bucket = b
	b.entries.Join(&e.inBucket, e)
	if b.entries.Len() == 1 {
		o.insert(b)
	}
}

func (o *order) newBucket(key Request) *bucket {
	b := o.spare
	o.spare = nil
	if b == nil {
		b = new(bucket)
	}
	if o.byKey == nil {
		o.byKey = map[Request]*bucket{}
	}
	b.key, o.byKey[key] = key, b
	return b
}

func (o *order) insert(b *bucket) {
	b.rank, b.own = b.first().rank(), b.sizes()
	o.tree.Insert(&b.node, b)
}

func (o *order) remove(e *Entry) {
	b, wasFirst := e.bucket, e.bucket.first() == e
	e.inBucket.Leave()
	e.bucket = nil
	if !wasFirst {
		return
	}
	b.refusal.forget()
	o.tree.Remove(&b.node)
	if b.entries.Len() > 0 {
		o.insert(b)
		return
	}
	delete(o.byKey, b.key)
	o.spare = b
}
