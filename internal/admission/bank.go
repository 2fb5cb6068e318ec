package admission

import (
	"math"

	"github.com/allot/allot/internal/treap"
)

// This file is the banker's algorithm for one resource. Each party holds some of it and may need more, and gives all back
// once it has had what it needs. If any order lets every party finish, that of their needs does, so they are kept in that
// order, and each question takes logarithmic time.

// Party is a place in a Bank. Its holder owns the memory.
type Party struct {
	node       treap.Node[*Party]
	serial     uint64 // 0 while it is in no bank
	need, held int64

	// Of its subtree.
	allHeld  int64
	required int64 // what must be free for those with a need to finish; noNeed if there is none
}

const noNeed = math.MinInt64 / 2

// Before implements treap.Item.
func (p *Party) Before(other *Party) bool {
	return p.need < other.need || p.need == other.need && p.serial < other.serial
}

// Summarize implements treap.Item.
func (p *Party) Summarize(left, right *Party) bool {
	held, required := left.subtree()
	if p.need > 0 {
		required = max(required, p.need-held)
	}
	held += p.held
	rightHeld, rightRequired := right.subtree()
	held, required = held+rightHeld, max(required, rightRequired-held)
	changed := held != p.allHeld || required != p.required
	p.allHeld, p.required = held, required
	return changed
}

func (p *Party) subtree() (held, required int64) {
	if p == nil {
		return 0, noNeed
	}
	return p.allHeld, p.required
}

// Bank is a set of parties. The zero Bank is empty.
type Bank struct {
	tree   treap.Tree[*Party]
	serial uint64
}

// Set enters a party, or changes it. One that neither holds nor needs leaves.
func (b *Bank) Set(p *Party, need, held int64) {
	if need == p.need && held == p.held {
		return
	}
	if p.serial != 0 {
		b.tree.Remove(&p.node)
	}
	*p = Party{need: need, held: held}
	if need > 0 || held > 0 {
		b.serial++
		p.serial = b.serial
		b.tree.Insert(&p.node, p)
	}
}

// Held sums what the parties hold.
func (b *Bank) Held() int64 {
	held, _ := b.tree.Root().subtree()
	return held
}

// Required gives the least that must be free for every party to finish, if each that needs anything needs margin more.
func (b *Bank) Required(margin int64) int64 {
	_, required := b.tree.Root().subtree()
	return max(required+margin, 0)
}

// Finishing gives what comes back from the parties that can finish with free, which may be negative; and how many cannot,
// counting no further than 2.
func (b *Bank) Finishing(free int64) (returned int64, others int) {
	for p := b.tree.Root(); p != nil; {
		left, right := p.node.Children()
		leftHeld, leftRequired := left.subtree()
		if leftRequired > free+returned {
			p, others = left, 1
			continue
		}
		returned += leftHeld
		if p.need > max(free+returned, 0) {
			if right != nil || others > 0 {
				return returned, 2
			}
			return returned, 1
		}
		p, returned = right, returned+p.held
	}
	return returned, 0
}

// Check reports a summary that is stale. It reads everything, so it is for tests.
func (b *Bank) Check() error { return b.tree.Check() }
