package entries

import "math/bits"

// keys stores the bytes of keys. Each has a cell whose size is a power of two, and a cell that is freed serves the next key of its size.
type keys struct {
	chunks chunks[[]byte]
	next   [cellSizes]keyRef // by size: the first cell that was never used, while that is inside its chunk
	unused [cellSizes][]keyRef
}

type keyRef struct{ chunk, offset, size uint32 }

const (
	leastCellBits, cellSizes = 3, 17
	keyChunk                 = 16 << 10
)

func cellBits(size uint32) int { return max(bits.Len32(max(size, 1)-1), leastCellBits) }

func (k *keys) at(r keyRef) []byte { return (*k.chunks.at(r.chunk))[r.offset:][:r.size] }

func (k *keys) add(key string) keyRef {
	r := k.takeCell(cellBits(uint32(len(key))))
	r.size = uint32(len(key))
	copy(k.at(r), key)
	return r
}

func (k *keys) takeCell(cellBits int) (r keyRef) {
	if unused := k.unused[cellBits]; len(unused) > 0 {
		r, k.unused[cellBits] = unused[len(unused)-1], unused[:len(unused)-1]
		return r
	}
	next, cell := &k.next[cellBits], uint32(1)<<cellBits
	if next.offset == 0 || next.offset >= keyChunk {
		*next = keyRef{chunk: k.chunks.add(new(make([]byte, max(cell, keyChunk))))}
	}
	r = *next
	next.offset += cell
	return r
}

func (k *keys) remove(r keyRef) {
	k.unused[cellBits(r.size)] = append(k.unused[cellBits(r.size)], r)
}
