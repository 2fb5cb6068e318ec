package admission

import (
	"math"
	"math/bits"
)

// passers finds the oldest aged entry under a size in logarithmic time, so that a free does not scan a long line. It is
// a tournament tree over the entries in order of arrival.
type passers struct {
	entries  []*Entry // nil where one has left
	smallest []uint   // node i covers 2i and 2i+1; the second half is the entries' sizes
}

const vacant = math.MaxUint

func (p *passers) add(e *Entry) {
	if len(p.entries) == len(p.smallest)/2 {
		p.compact()
	}
	p.entries = append(p.entries, nil)
	p.set(len(p.entries)-1, e)
}

func (p *passers) set(at int, e *Entry) {
	p.entries[at] = e
	node := len(p.smallest)/2 + at
	p.smallest[node] = vacant
	if e != nil {
		p.smallest[node], e.position = uint(e.Size), at+1
	}
	for node /= 2; node > 0; node /= 2 {
		p.smallest[node] = min(p.smallest[2*node], p.smallest[2*node+1])
	}
}

// compact closes the gaps, in a tree that is at most half full.
func (p *passers) compact() {
	var kept []*Entry
	for _, e := range p.entries {
		if e != nil {
			kept = append(kept, e)
		}
	}
	p.entries, p.smallest = kept, make([]uint, 4<<bits.Len(uint(len(kept))))
	for node := range p.smallest {
		p.smallest[node] = vacant
	}
	for at, e := range kept {
		p.set(at, e)
	}
}

// find gives the first position at or after from whose entry is no larger than most, or -1.
func (p *passers) find(from, most int) int {
	if from >= len(p.entries) || most < 0 {
		return -1
	}
	leaves := len(p.smallest) / 2
	node := leaves + from
	for p.smallest[node] > uint(most) {
		// Climb while this is a right child, then step to the subtree on the right.
		node >>= bits.TrailingZeros(^uint(node))
		if node == 0 {
			return -1
		}
		node++
	}
	for node < leaves {
		node *= 2
		if p.smallest[node] > uint(most) {
			node++
		}
	}
	return node - leaves
}
