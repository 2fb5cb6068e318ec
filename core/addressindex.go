package core

// An addressIndex finds live segments by address. It is a hash table chained through the segments themselves: a Go
// map would cost more than all the rest of an allocation.
type addressIndex struct {
	buckets []ref
	shift   uint // 64 - log2(len(buckets))
	count   int
}

func newAddressIndex() addressIndex {
	const initialBits = 6
	return addressIndex{buckets: make([]ref, 1<<initialBits), shift: 64 - initialBits}
}

func (x *addressIndex) bucket(addr uintptr) *ref {
	// One multiplication alone clusters on some strides, and blocks of one size are all one stride apart.
	hash := uint64(addr) * 0x9e3779b97f4a7c15
	hash = (hash ^ hash>>32) * 0xd6e8feb86659fd93
	return &x.buckets[hash>>(x.shift%64)]
}

func (x *addressIndex) insert(segments []segment, r ref) {
	if x.count++; x.count > len(x.buckets)/2 {
		x.grow(segments)
	}
	x.link(segments, r)
}

func (x *addressIndex) link(segments []segment, r ref) {
	head := x.bucket(segments[r].addr)
	segments[r].left, *head = *head, r
}

func (x *addressIndex) grow(segments []segment) {
	old := x.buckets
	x.buckets, x.shift = make([]ref, 2*len(old)), x.shift-1
	for _, r := range old {
		for r != 0 {
			next := segments[r].left
			x.link(segments, r)
			r = next
		}
	}
}

// find returns the link that points to the segment that is exactly b, so that remove can unlink it. The link holds 0 if b is not
// live.
func (x *addressIndex) find(segments []segment, b Block) *ref {
	link := x.bucket(b.Addr)
	for *link != 0 && (segments[*link].addr != b.Addr || segments[*link].size != b.Size) {
		link = &segments[*link].left
	}
	return link
}

func (x *addressIndex) remove(segments []segment, b Block) ref {
	link := x.find(segments, b)
	r := *link
	if r != 0 {
		*link = segments[r].left
		x.count--
	}
	return r
}
