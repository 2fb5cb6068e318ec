package memory

import (
	"errors"
	"maps"
	"math/bits"
	"slices"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
)

// The hot calls read no clock. A Free only marks its addresses, and a timer starts a new set of marks a few times in each
// idle time. A cached page with no mark in any set has been idle for all of it.
const (
	ticksInIdleTime = 4
	leastMarkBits   = 16 // a mark stands for 64 KiB, or for a page if that is larger
	mostMarks       = 1 << 22
)

// idleness knows which addresses were freed lately. Addresses that are far apart may share a mark, which only keeps a page longer.
type idleness struct {
	memory   *Memory
	after    func(time.Duration, func())
	tick     time.Duration // 0 if idle memory stays
	markBits uint
	words    uintptr // in each set; a power of two
	// The first set is being filled. One in which nothing was marked is nil.
	sets [ticksInIdleTime + 1][]uint64
	// A chunk is idle as a whole, and may share a mark with a busy chunk. So a device with chunks has these in place of the sets:
	// the addresses of the freed blocks, rounded down to chunkGrain.
	inChunks          [ticksInIdleTime + 1]map[uintptr]struct{}
	lastInChunk       uintptr
	ticking, sweeping bool
	choose            func(cached core.Block) core.Block // for this sweep
}

// ReleaseIdle has cached memory go back once it has been idle for some time. after calls a function in a later turn.
func (m *Memory) ReleaseIdle(idleTime time.Duration, after func(time.Duration, func())) {
	id := &m.idle
	id.memory, id.after = m, after
	id.tick = max(idleTime/ticksInIdleTime+1, time.Millisecond)
	id.markBits = max(leastMarkBits, uint(bits.Len64(uint64(m.driver.limitUnit-1))))
	marks := min(4*m.Limit()>>id.markBits, mostMarks-1) // with its holes, a device's memory spreads over a few times its limit
	id.words = 1 << bits.Len64(uint64(marks/64))
}

// noteFreed follows any change that may have left memory cached.
func (id *idleness) noteFreed(block core.Block) {
	switch {
	case id.tick == 0:
		return
	case id.memory.isChunked():
		id.noteInChunk(block.Addr)
	default:
		id.mark(block)
	}
	if !id.ticking {
		id.tickIfCached()
	}
}

// Two chunks seldom have addresses in the same aligned range of this size. If they do, the idle one only stays longer.
const chunkGrain = 4096

func (id *idleness) noteInChunk(addr uintptr) {
	page := addr &^ (chunkGrain - 1)
	if id.inChunks[0] == nil {
		id.inChunks[0] = map[uintptr]struct{}{}
	} else if page == id.lastInChunk {
		return
	}
	id.inChunks[0][page], id.lastInChunk = struct{}{}, page
}

// idleChunks gives a choice of the chunks in which nothing was freed lately.
func (id *idleness) idleChunks() func(core.Block) core.Block {
	var freed []uintptr
	for _, pages := range id.inChunks {
		freed = slices.AppendSeq(freed, maps.Keys(pages))
	}
	slices.Sort(freed)
	return func(chunk core.Block) core.Block {
		end, page := endOf(chunk), chunk.Addr&^(chunkGrain-1)
		if i, _ := slices.BinarySearch(freed, page); i < len(freed) && freed[i] < end {
			return core.Block{}
		}
		for freedSince := range id.inChunks[0] { // a sweep can take several turns
			if page <= freedSince && freedSince < end {
				return core.Block{}
			}
		}
		return chunk
	}
}

func (id *idleness) mark(block core.Block) {
	if id.sets[0] == nil {
		id.sets[0] = make([]uint64, id.words)
	}
	set, shift := id.sets[0], id.markBits%64
	first, last := block.Addr>>shift, (endOf(block)-1)>>shift
	mask := ^uint64(0) << (first % 64)
	for word := first / 64; word < last/64; word++ {
		set[word&(id.words-1)] |= mask
		mask = ^uint64(0)
	}
	set[last/64&(id.words-1)] |= mask & (^uint64(0) >> (63 - last%64))
}

func (id *idleness) tickIfCached() {
	m := id.memory
	id.ticking = m.allocator != nil && m.driver.reserved > m.placed()
	if id.ticking {
		id.after(id.tick, id.onTick)
	}
}

func (id *idleness) onTick() {
	m := id.memory
	copy(id.sets[1:], id.sets[:])
	copy(id.inChunks[1:], id.inChunks[:])
	id.sets[0], id.inChunks[0] = nil, nil
	switch {
	case m.allocator == nil: // it has closed
	case m.placement != nil:
		id.sweeping, id.choose = true, id.firstIdle
		if m.isChunked() {
			id.choose = id.idleChunks()
		}
		id.continueSweep()
	case !slices.ContainsFunc(id.sets[:], func(set []uint64) bool { return set != nil }):
		m.Flush(func(error) {}) // all that a user's allocator offers; the next Flush or Close would meet its error again
		id.ticking = false
		return
	}
	id.tickIfCached()
}

// continueSweep gives back a turn's worth of the idle pages. What the driver fails to take is tried again at the next tick.
func (id *idleness) continueSweep() {
	m := id.memory
	if !id.sweeping || m.allocator == nil {
		return
	}
	var done bool
	err := fault.Shield(m.driver.info.Place, func() (err error) {
		done, err = m.placement.controls.Trim(id.choose)
		return err
	})
	switch {
	case errors.Is(err, ErrLater):
	case err != nil || done:
		id.sweeping = false
	default:
		m.driver.post(id.continueSweep)
	}
}

func (id *idleness) isMarked(mark uintptr) bool {
	for _, set := range &id.sets {
		if set != nil && set[mark/64&(id.words-1)]>>(mark%64)&1 != 0 {
			return true
		}
	}
	return false
}

// firstIdle gives the first part of a range that has no mark.
func (id *idleness) firstIdle(cached core.Block) core.Block {
	end := endOf(cached)
	skip := func(addr uintptr, marked bool) uintptr {
		for addr < end && id.isMarked(addr>>id.markBits) == marked {
			addr = (addr>>id.markBits + 1) << id.markBits
		}
		return min(addr, end)
	}
	from := skip(cached.Addr, true)
	return blockBetween(from, skip(from, false))
}
