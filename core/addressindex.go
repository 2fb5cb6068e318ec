package core

// This file has the addressIndex, which finds live segments by address.
//
// The problem: a Go map would cost more than all the rest of an allocation. And a hash table that doubles all at once would stop a
// device with a million blocks for a tenth of a second.
//
// The rule: the table is chained through the segments themselves, and doubles a few buckets at a time. A hash whose bucket does not
// exist yet belongs in the bucket that its lower bits name, which has yet to be split.
//
// For example, on the way from 1024 buckets to 2048, with 1040 made, the hash 1030 has its own bucket. The hash 1050 is still in bucket 26.

// While the table doubles, each insertion adds this many buckets.
const splitsAtOnce = 16

type addressIndex struct {
	buckets table[uint32, ref]
	full    uint32 // a power of two: the length once the table has doubled
	count   uint32 // of live segments
}

func newAddressIndex() addressIndex {
	x := addressIndex{full: 64}
	for range x.full {
		x.buckets.lengthen()
	}
	return x
}

func (x *addressIndex) bucket(addr uintptr) *ref {
	// One multiplication alone clusters on some strides, and blocks of one size are all one stride apart.
	hash := uint64(addr) * 0x9e3779b97f4a7c15
	hash = (hash ^ hash>>32) * 0xd6e8feb86659fd93
	i := uint32(hash>>32) & (x.full - 1)
	if i >= x.buckets.length {
		i -= x.full / 2
	}
	return x.buckets.at(i)
}

func (x *addressIndex) insert(segments *segmentTable, r ref) {
	if x.count++; x.count > x.full/2 || x.buckets.length < x.full {
		x.grow(segments)
	}
	seg := segments.at(r)
	seg.joinChain(r, x.bucket(seg.addr))
}

func (s *segment) joinChain(r ref, head *ref) { s.left, *head = *head, r }

// grow begins to double the table, or goes on with that.
func (x *addressIndex) grow(segments *segmentTable) {
	if x.buckets.length == x.full {
		x.full *= 2
	}
	for range splitsAtOnce {
		split := x.buckets.at(x.buckets.lengthen() - x.full/2)
		r := *split
		*split = 0
		for r != 0 {
			seg := segments.at(r)
			next := seg.left
			seg.joinChain(r, x.bucket(seg.addr))
			r = next
		}
	}
}

// find gives the segment that is exactly b, or 0 if b is not live.
func (x *addressIndex) find(segments *segmentTable, b Block) ref {
	r := *x.bucket(b.Addr)
	for r != 0 && segments.at(r).block() != b {
		r = segments.at(r).left
	}
	return r
}

// remove is find that also takes the segment out of the index.
func (x *addressIndex) remove(segments *segmentTable, b Block) ref {
	for link := x.bucket(b.Addr); *link != 0; {
		r := *link
		seg := segments.at(r)
		if seg.addr == b.Addr && seg.size == b.Size {
			*link = seg.left
			x.count--
			return r
		}
		link = &seg.left
	}
	return 0
}
