package core

import "math/bits"

// This file has the sizeIndex, which orders holes by size, then address.
//
// The problem: best fit wants exactly the smallest hole that is large enough. One tree of all holes would cost a logarithm on every
// call, and size classes alone would give only a near fit.
//
// The rule: sizes fall into bins, 32 to each power of two, and two levels of bitmap find the next bin that has a hole. Each bin is a
// treap, a search tree that stays balanced by pseudo-random priorities, so the order is exact. Most bins hold one hole, and only a
// crowded bin costs a logarithm.
//
// For example, sizes from 1024 to 1055 share a bin. With holes of 1030 and 4096, a search for 1040 finds nothing large enough in
// that bin. The bitmaps then lead straight to the bin of 4096, and its leftmost hole is the answer.

const (
	binBits  = 5
	binCount = (64 - binBits) << binBits
	binWords = (binCount + 63) / 64
)

type sizeIndex struct {
	count   int
	summary uint64           // bit w: used[w] != 0
	used    [binWords]uint64 // bit b: roots[b] != 0
	roots   [binCount]ref
}

func binOf(size int) uint {
	shift := uint(max(bits.Len(uint(size))-binBits-1, 0))
	return shift<<binBits + uint(size)>>shift
}

// priority scrambles an index, so that a treap stays balanced without storing or drawing random numbers.
func (r ref) priority() uint32 {
	x := uint32(r) * 0x9e3779b1
	return (x ^ x>>15) * 0x85ebca6b
}

func (s *segment) before(size int, addr uintptr) bool {
	return s.size < size || s.size == size && s.addr < addr
}

// toward gives the link from s to the side on which other belongs.
func (s *segment) toward(other *segment) *ref {
	if s.before(other.size, other.addr) {
		return &s.right
	}
	return &s.left
}

func (x *sizeIndex) insert(segments *segmentTable, r ref, seg *segment) {
	bin := binOf(seg.size)
	seg.bin = uint16(bin)
	x.count++
	x.markUsed(bin)
	insertInto(segments, &x.roots[bin], r, seg)
}

// insertInto adds a segment to the treap at link.
func insertInto(segments *segmentTable, link *ref, r ref, seg *segment) {
	for *link != 0 && link.priority() > r.priority() {
		link = segments.at(*link).toward(seg)
	}
	// The subtree that r displaces splits into its two children.
	rest, left, right := *link, &seg.left, &seg.right
	for rest != 0 {
		if node := segments.at(rest); node.before(seg.size, seg.addr) {
			*left, left, rest = rest, &node.right, node.right
		} else {
			*right, right, rest = rest, &node.left, node.left
		}
	}
	*left, *right, *link = 0, 0, r
}

func (x *sizeIndex) remove(segments *segmentTable, r ref, seg *segment) {
	bin := uint(seg.bin)
	x.count--
	removeFrom(segments, &x.roots[bin], r, seg)
	if x.roots[bin] == 0 {
		x.markEmpty(bin)
	}
}

func removeFrom(segments *segmentTable, link *ref, r ref, seg *segment) {
	for *link != r {
		link = segments.at(*link).toward(seg)
	}
	left, right := seg.left, seg.right
	for left != 0 && right != 0 {
		if left.priority() > right.priority() {
			*link, link = left, &segments.at(left).right
			left = *link
		} else {
			*link, link = right, &segments.at(right).left
			right = *link
		}
	}
	*link = left | right
}

func (x *sizeIndex) markUsed(bin uint) {
	x.used[bin/64] |= 1 << (bin % 64)
	x.summary |= 1 << (bin / 64 % 64)
}

func (x *sizeIndex) markEmpty(bin uint) {
	x.used[bin/64] &^= 1 << (bin % 64)
	if x.used[bin/64] == 0 {
		x.summary &^= 1 << (bin / 64 % 64)
	}
}

// moveIfAlone is the fast way to refile a hole whose size changes. If the hole is alone in its bin, and would be alone in bin to, it
// moves there with no work on a treap. Otherwise nothing changes, and the result is false.
func (x *sizeIndex) moveIfAlone(hole *segment, r ref, to uint) bool {
	from := uint(hole.bin)
	if hole.left|hole.right != 0 || x.roots[from] != r || to != from && x.roots[to] != 0 {
		return false
	}
	if to != from {
		x.roots[from], x.roots[to], hole.bin = 0, r, uint16(to)
		x.markEmpty(from)
		x.markUsed(to)
	}
	return true
}

// ceiling gives the first hole at or after (size, addr), or 0.
func (x *sizeIndex) ceiling(segments *segmentTable, size int, addr uintptr) ref {
	bin := binOf(size)
	found := ceilingIn(segments, x.roots[bin], size, addr)
	if found != 0 {
		return found
	}

	word := bin / 64
	larger := x.used[word] & (^uint64(1) << (bin % 64))
	if larger == 0 {
		words := x.summary & (^uint64(1) << word)
		if words == 0 {
			return 0
		}
		word = uint(bits.TrailingZeros64(words))
		larger = x.used[word]
	}
	found = x.roots[word*64+uint(bits.TrailingZeros64(larger))]
	for lower := found; lower != 0; lower = segments.at(lower).left {
		found = lower
	}
	return found
}

func (x *sizeIndex) last(segments *segmentTable) ref {
	if x.summary == 0 {
		return 0
	}
	word := bits.Len64(x.summary) - 1
	return lastIn(segments, x.roots[word*64+bits.Len64(x.used[word])-1])
}

func ceilingIn(segments *segmentTable, r ref, size int, addr uintptr) (found ref) {
	for r != 0 {
		if node := segments.at(r); node.before(size, addr) {
			r = node.right
		} else {
			found, r = r, node.left
		}
	}
	return found
}

func lastIn(segments *segmentTable, r ref) ref {
	for segments.at(r).right != 0 {
		r = segments.at(r).right
	}
	return r
}
