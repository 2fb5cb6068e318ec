package entries

import (
	"math"
	"math/bits"
	"sync/atomic"
)

// index finds entries by hash. It is extendible hashing: the top bits of a hash pick a segment, and a segment that fills up is split
// alone. A slot has the top half of the hash and the ID in one atomic word. A reader that races with the writer may miss an entry.
type index struct {
	directory atomic.Pointer[[]atomic.Pointer[segment]] // its length is a power of two
}

const slotsInASegment, mostInASegment = 1024, 768

type segment struct {
	slots [slotsInASegment]atomic.Uint64
	depth int // how many of the top bits all its hashes share
	count int
}

func home(word uint64) uint64  { return word >> 32 % slotsInASegment }
func after(slot uint64) uint64 { return (slot + 1) % slotsInASegment }

func wordOf(hash uint64, id ID) uint64 { return hash&^math.MaxUint32 | uint64(id) }

func (x *index) init() {
	directory := make([]atomic.Pointer[segment], 1)
	directory[0].Store(new(segment))
	x.directory.Store(&directory)
}

func (x *index) segmentOf(hash uint64) *segment {
	directory := *x.directory.Load()
	i, _ := bits.Mul64(hash, uint64(len(directory)))
	return directory[i].Load()
}

func (x *index) find(hash uint64, matches func(ID) bool) ID {
	s, slot := x.segmentOf(hash), home(hash)
	for range slotsInASegment {
		word := s.slots[slot].Load()
		if word == 0 || word>>32 == hash>>32 && matches(ID(word)) {
			return ID(word)
		}
		slot = after(slot)
	}
	return 0
}

func (x *index) add(hash uint64, id ID) {
	for x.segmentOf(hash).count >= mostInASegment {
		x.split(hash)
	}
	x.segmentOf(hash).add(wordOf(hash, id))
}

func (s *segment) add(word uint64) {
	slot := home(word)
	for s.slots[slot].Load() != 0 {
		slot = after(slot)
	}
	s.slots[slot].Store(word)
	s.count++
}

// split replaces the segment of a hash by two.
func (x *index) split(hash uint64) {
	old, directory := x.segmentOf(hash), *x.directory.Load()
	if len(directory) == 1<<old.depth {
		doubled := make([]atomic.Pointer[segment], 2*len(directory))
		for i := range doubled {
			doubled[i].Store(directory[i/2].Load())
		}
		directory = doubled
		x.directory.Store(&doubled)
	}
	halves := [2]*segment{{depth: old.depth + 1}, {depth: old.depth + 1}}
	for i := range old.slots {
		if word := old.slots[i].Load(); word != 0 {
			halves[word>>(63-old.depth)&1].add(word)
		}
	}
	places := len(directory) >> old.depth
	first := int(hash>>(64-old.depth)) * places
	for i := range places {
		directory[first+i].Store(halves[2*i/places])
	}
}

// remove moves the words behind the one that goes up, as far as their homes allow, so that no search meets a gap too early.
func (x *index) remove(hash uint64, id ID) {
	s, gap := x.segmentOf(hash), home(hash)
	for s.slots[gap].Load() != wordOf(hash, id) {
		gap = after(gap)
	}
	for slot := after(gap); s.slots[slot].Load() != 0; slot = after(slot) {
		if word := s.slots[slot].Load(); (slot-home(word))%slotsInASegment >= (slot-gap)%slotsInASegment {
			s.slots[gap].Store(word)
			gap = slot
		}
	}
	s.slots[gap].Store(0)
	s.count--
}
