package admission

import (
	"cmp"

	"github.com/allot/allot/internal/treap"
)

// This file is the banker's algorithm. Each party holds some memory and may need more, and gives all back once it has had what it
// needs. The question is whether some order lets every party finish.
//
// With 10 free, a party that holds 30 and needs 10 can finish. That leaves 40, so one that needs 35 can finish next. In one
// measure, the order of the needs works if any order does. So the parties are kept in the order of the footprint that they need, and
// each question takes logarithmic time. Where the order in bytes differs, an answer may be too cautious, but is never unsafe.

// A party is a place in a bank.
type party struct {
	node       treap.Node[*party]
	serial     uint64 // 0 while it is in no bank
	need, held Amount

	// These cover the party's subtree.
	allHeld  Amount
	required Amount // what must be free for those with a need to finish
}

var noNeed = both(-2 * unbounded)

// Before implements treap.Item.
func (p *party) Before(other *party) bool {
	return cmp.Or(cmp.Compare(p.need.Footprint, other.need.Footprint), cmp.Compare(p.need.Bytes, other.need.Bytes), cmp.Compare(p.serial, other.serial)) < 0
}

// Summarize implements treap.Item.
func (p *party) Summarize(left, right *party) bool {
	held, required := left.subtree()
	if p.need != (Amount{}) {
		required = required.atLeast(p.need.minus(held))
	}
	held = held.plus(p.held)
	rightHeld, rightRequired := right.subtree()
	held, required = held.plus(rightHeld), required.atLeast(rightRequired.minus(held))
	changed := held != p.allHeld || required != p.required
	p.allHeld, p.required = held, required
	return changed
}

func (p *party) subtree() (held, required Amount) {
	if p == nil {
		return Amount{}, noNeed
	}
	return p.allHeld, p.required
}

// A bank is a set of parties. The zero bank is empty.
type bank struct {
	tree   treap.Tree[*party]
	serial uint64
}

// set enters a party, or changes it. One that neither holds nor needs leaves.
func (b *bank) set(p *party, need, held Amount) {
	if need == p.need && held == p.held {
		return
	}
	if p.serial != 0 {
		b.tree.Remove(&p.node)
	}
	*p = party{need: need, held: held}
	if need.plus(held) != (Amount{}) {
		b.serial++
		p.serial = b.serial
		b.tree.Insert(&p.node, p)
	}
}

// held sums what the parties hold.
func (b *bank) held() Amount {
	held, _ := b.tree.Root().subtree()
	return held
}

// required gives the least that must be free for every party to finish.
func (b *bank) required() Amount {
	_, required := b.tree.Root().subtree()
	return required.atLeast(Amount{})
}

// finishing gives what comes back from the parties that can finish with free, which may be negative; and how many cannot,
// counting no further than 2.
func (b *bank) finishing(free Amount) (returned Amount, others int) {
	for p := b.tree.Root(); p != nil; {
		left, right := p.node.Children()
		leftHeld, leftRequired := left.subtree()
		if !leftRequired.fits(free.plus(returned)) {
			p, others = left, 1
			continue
		}
		returned = returned.plus(leftHeld)
		if p.need != (Amount{}) && !p.need.fits(free.plus(returned)) {
			if right != nil || others > 0 {
				return returned, 2
			}
			return returned, 1
		}
		p, returned = right, returned.plus(p.held)
	}
	return returned, 0
}
