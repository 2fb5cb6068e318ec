package core

import (
	"cmp"
	"errors"
	"math"
)

// The problem: some memory, such as pinned memory, comes only in whole allocations, each a slow call. One call for each block would
// be too slow, and a chunk that serves many blocks can go back only when all of them are free.
//
// The rule: fill the chunks that already have a live block, then open an idle chunk, and only then ask for a new one.
//
// For example, with chunks of 2M, blocks of 1M and 512K share the first chunk, and another of 1M opens a second. When that last
// block is freed, a request for 256K still goes to the first chunk, so the second stays idle and Flush can return it.

// Growing is an Allocator that does best fit over chunks taken from another. Blocks never span two chunks, even
// neighbouring ones, and a chunk goes back only when nothing in it is live.
type Growing struct {
	under Allocator
	chunk int
	space *space
	inUse int64
}

const (
	partChunks = front // holes in chunks that have a live block
	idleChunks = back

	// An idle chunk this many times larger than a new one would be is left idle: one small block would keep it all.
	giantFactor = 8
)

// NewGrowing takes chunks of at least chunk bytes from under, or of the exact size asked when under has no more.
// Flush gives the idle ones back.
func NewGrowing(under Allocator, chunk int) *Growing {
	a := &Growing{under: under, chunk: chunk, space: newSpace()}
	handOver(under, a.controls())
	return a
}

// Alloc implements Allocator. It gives ErrOutOfMemory only after returning its idle chunks and trying again.
func (a *Growing) Alloc(size int) (Block, error) { return a.AllocAligned(size, 1) }

// AllocAligned is Alloc at a multiple of alignment, which must be a power of two. The padding stays free for others.
func (a *Growing) AllocAligned(size, alignment int) (Block, error) {
	if a.under == nil {
		return Block{}, errUnmade
	}
	if err := checkAlignment(alignment); err != nil {
		return Block{}, err
	}
	if size <= 0 {
		return Block{}, refuseSize(size)
	}
	if size > math.MaxInt-(alignment-1) {
		return Block{}, tooLargeToPad(size, alignment)
	}
	if hole, addr := a.space.alignedFit(partChunks, size, alignment, fewTries); hole != 0 {
		return a.space.carve(hole, addr, size), nil
	}
	chunk, addr := a.space.alignedFit(idleChunks, size, alignment, fewTries)
	if chunk != 0 && a.space.segments.at(chunk).size/giantFactor < max(size+alignment-1, a.chunk) {
		return a.open(chunk, addr, size), nil
	}
	return a.grow(size, alignment)
}

// AllocInHole places a block in a chunk that has a live one already, if it can. It never calls the layer below.
func (a *growingControls) AllocInHole(size, alignment int) (b Block, found bool) {
	hole, addr := a.space.alignedFit(partChunks, size, alignment, everyHole)
	if hole == 0 {
		return Block{}, false
	}
	return a.space.carve(hole, addr, size), true
}

// InUse gives the bytes of the chunks that hold a live block.
func (a *growingControls) InUse() int64 { return a.inUse }

// open carves a block from a hole, and counts the chunk as in use if the hole was a whole idle chunk.
func (a *Growing) open(chunk ref, addr uintptr, size int) Block {
	if seg := a.space.segments.at(chunk); seg.isRegion() {
		a.inUse += int64(seg.size)
	}
	a.space.refile(chunk, partChunks)
	return a.space.carve(chunk, addr, size)
}

// grow places a block in a new chunk. If the layer below has no room, grow searches every hole, then returns the idle chunks, and
// then asks for smaller chunks.
func (a *Growing) grow(size, alignment int) (Block, error) {
	padded := size + alignment - 1
	b, err := a.fromNewChunk(max(padded, a.chunk), size, alignment)
	if !isShortage(err) {
		return b, err
	}
	for _, on := range [...]holeList{partChunks, idleChunks} {
		if hole, addr := a.space.alignedFit(on, size, alignment, everyHole); hole != 0 {
			return a.open(hole, addr, size), nil
		}
	}
	hadIdle := a.space.holes[idleChunks].count > 0
	if err := returnRegions(a.space, idleChunks, a.under); err != nil {
		return Block{}, err
	}
	// Ever smaller chunks: the usual one again if room was made, the padded size, and the exact size.
	tried := max(padded, a.chunk)
	for _, chunk := range [...]int{tried, padded, size} {
		if isShortage(err) && (chunk < tried || hadIdle) {
			b, err = a.fromNewChunk(chunk, size, alignment)
			tried, hadIdle = chunk, false
		}
	}
	return b, err
}

func isShortage(err error) bool { return errors.Is(err, ErrOutOfMemory) || errors.Is(err, ErrTooLarge) }

func (a *Growing) fromNewChunk(chunkSize, size, alignment int) (Block, error) {
	chunk, addr, err := a.newChunk(chunkSize, size, alignment)
	if err != nil {
		return Block{}, err
	}
	return a.open(chunk, addr, size), nil
}

// newChunk gives an idle chunk from the layer below, and the address in it for a block.
func (a *Growing) newChunk(chunkSize, size, alignment int) (ref, uintptr, error) {
	b, err := a.under.Alloc(chunkSize)
	if err != nil {
		return 0, 0, err
	}
	chunk := a.space.addRegion(b, idleChunks)
	if addr, ok := a.space.segments.at(chunk).holds(size, alignment); ok {
		return chunk, addr, nil
	}
	return 0, 0, cmp.Or[error](returnRegion(a.space, chunk, a.under), noRoom{size, "and there is no room to align them"})
}

// Free implements Allocator. A chunk that falls idle stays cached.
func (a *Growing) Free(b Block) error {
	if a.under == nil {
		return errUnmade
	}
	hole := a.space.live.remove(&a.space.segments, b)
	if hole == 0 {
		return refuseBlock(b)
	}
	a.space.merge(hole)
	if seg := a.space.segments.at(hole); seg.isRegion() {
		a.inUse -= int64(seg.size)
		a.space.file(hole, idleChunks)
	} else {
		a.space.file(hole, partChunks)
	}
	return nil
}

// Flush implements Allocator. A chunk that the layer below fails to take stays cached.
func (a *Growing) Flush() error { return flushRegions(a.space, idleChunks, a.under) }

// Resize changes the size of a live block in place, as the Resize of a Paged does. A block cannot grow past the end of its chunk.
func (a *growingControls) Resize(b Block, size int) (Block, error) {
	r, err := a.space.findLive(b, size)
	switch {
	case err != nil:
		return b, err
	case size < b.Size:
		a.space.shrink(r, size)
	case size > b.Size:
		if _, err := a.space.holeAbove(r, size-b.Size); err != nil {
			return b, err
		}
		a.space.extend(r, size-b.Size)
	}
	return Block{Addr: b.Addr, Size: size}, nil
}

// Trim gives back idle chunks, as the Trim of a Paged does pages. A chunk goes back only if choose picks all of it.
func (a *growingControls) Trim(choose func(cached Block) Block) (done bool, err error) {
	return a.space.scan(func(hole ref) error {
		if chunk := a.space.segments.at(hole); chunk.list != idleChunks || !a.space.mayReturn(chunk.block()) || choose(chunk.block()) != chunk.block() {
			return nil
		}
		return returnRegion(a.space, hole, a.under)
	})
}
