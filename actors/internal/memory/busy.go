package memory

import (
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
)

// This file lets a stream use freed memory again before the work on it has ended.
//
// The problem: a program that runs ahead of its GPU frees buffers that queued kernels still use. If their memory stayed lent until
// those kernels end, the program would need far more of it.
//
// The rule: such a block is freed at once, and its range is noted as busy. To the allocator that is a hole like any other, which
// splits and merges as freely. It is only told to place no other stream's block there, and not to give those pages back.
//
// For example, A is freed while work 7 of a stream uses it. A later request on that stream gets A's addresses, and inherits the wait
// for work 7. A request without that stream is placed elsewhere, until work 7 has ended.

// A busyRange's fact is the last work that uses it.
type busyRange = freeRange[*handle.Work]

// Busy has the busy ranges of a Memory.
type Busy struct {
	memory *Memory
	ranges rangeSet[*handle.Work]
	byWork map[*handle.Work]*line.Line[*busyRange]
	bytes  int64
	count  int
	stream request.Stream // whose ranges the block that is being placed may take, or nil
}

// Busy gives nil with checks on, whose poison would race the work, and for a user's allocator.
func (m *Memory) Busy() *Busy {
	if m.busy == nil && m.guarded == nil && m.placement != nil {
		m.busy = &Busy{memory: m, byWork: map[*handle.Work]*line.Line[*busyRange]{}}
	}
	return m.busy
}

// BusyBytes sums the ranges.
func (m *Memory) BusyBytes() int64 {
	if m.busy == nil {
		return 0
	}
	return m.busy.bytes
}

// firstNotOf gives the first part of a block that work on another stream uses, or the zero Block.
func (b *Busy) firstNotOf(stream request.Stream, within core.Block) core.Block {
	end := endOf(within)
	for r := b.ranges.firstIn(within.Addr, end); r != nil; r = b.ranges.firstIn(r.to, end) {
		if r.fact.Stream != stream {
			return blockBetween(max(r.from, within.Addr), min(r.to, end))
		}
	}
	return core.Block{}
}

// keepsAtMost reports whether the ranges keep no more than most bytes from other use, outside a block that has just been placed.
// A page is kept whole by any range in it.
func (b *Busy) keepsAtMost(most int64, placed core.Block) bool {
	page := uintptr(max(b.memory.Granule(), 1))
	if b.bytes+2*int64(page-1)*int64(b.count) <= most {
		return true
	}
	keptIn := func(from, to uintptr) (kept int64) {
		for r := b.ranges.firstIn(from, to); r != nil && kept <= most; r = b.ranges.firstIn(from, to) {
			start := max(r.from, from) & -page
			from = (min(r.to, to) + page - 1) & -page
			kept += int64(from - start)
		}
		return kept
	}
	return keptIn(0, placed.Addr&-page)+keptIn((endOf(placed)+page-1)&-page, ^uintptr(0)) <= most
}

func (b *Busy) unplaceable(within core.Block) core.Block  { return b.firstNotOf(b.stream, within) }
func (b *Busy) unreturnable(within core.Block) core.Block { return b.firstNotOf(nil, within) }

func (b *Busy) add(from, to uintptr, w *handle.Work) {
	if from >= to {
		return
	}
	if b.bytes == 0 {
		b.memory.placement.controls.Avoid(b.unplaceable, b.unreturnable)
	}
	if b.byWork[w] == nil {
		b.byWork[w] = new(line.Line[*busyRange])
	}
	b.ranges.add(&busyRange{from: from, to: to, fact: w}, b.byWork[w])
	b.bytes += int64(to - from)
	b.count++
}

func (b *Busy) remove(r *busyRange) {
	b.ranges.remove(r)
	b.bytes -= int64(r.to - r.from)
	b.count--
	if b.bytes == 0 {
		b.memory.placement.controls.Avoid(nil, nil)
	}
}

// Put frees a block that stream work still uses. w is the last such work.
func (b *Busy) Put(tenant uint32, block core.Block, w *handle.Work) error {
	end := endOf(block)
	if above := b.ranges.firstIn(end, end+1); above != nil && above.fact == w {
		above.from = block.Addr
		b.bytes += int64(block.Size)
	} else {
		b.add(block.Addr, end, w)
	}
	return b.memory.FreeOf(tenant, block)
}

// Inherit implements lending.Reuser.
func (b *Busy) Inherit(block *ledger.Block) (last *handle.Work) {
	addr, end := block.Memory.Addr, endOf(block.Memory.Block)
	for r := b.ranges.firstIn(addr, end); r != nil; r = b.ranges.firstIn(addr, end) {
		if last == nil || r.fact.Number.Load() > last.Number.Load() {
			last = r.fact
		}
		if r.from >= addr && r.to > end {
			b.bytes -= int64(end - r.from)
			r.from = end
			break
		}
		b.remove(r)
		b.add(r.from, addr, r.fact)
		b.add(end, r.to, r.fact)
	}
	return last
}

// Ended implements lending.Reuser.
func (b *Busy) Ended(w *handle.Work) bool {
	ranges := b.byWork[w]
	if ranges == nil {
		return false
	}
	delete(b.byWork, w)
	for r := range ranges.All() {
		b.remove(r)
		b.memory.idle.noteFreed(blockBetween(r.from, r.to))
	}
	return true
}
