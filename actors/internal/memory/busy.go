package memory

import (
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/treap"
)

// A busyRange is free memory that work on one stream still uses.
type busyRange struct {
	core.Block
	work   *handle.Work
	node   treap.Node[*busyRange]
	ofWork line.Entry[*busyRange]
}

func (r *busyRange) end() uintptr { return r.Addr + uintptr(r.Size) }

// Before implements treap.Item.
func (r *busyRange) Before(other *busyRange) bool { return r.Addr < other.Addr }

// Summarize implements treap.Item.
func (*busyRange) Summarize(_, _ *busyRange) bool { return false }

// Busy has the ranges, none of which overlap. To the allocator they are holes like any other, so they split and merge as freely;
// it is only told to avoid them.
type Busy struct {
	memory *Memory
	ranges treap.Tree[*busyRange]
	byWork map[*handle.Work]*line.Line[*busyRange]
	bytes  int64
	count  int
	// For is the stream whose ranges the next blocks may take, or nil.
	For request.Stream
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

// firstIn gives the lowest range that overlaps a block, or nil.
func (b *Busy) firstIn(addr, end uintptr) (first *busyRange) {
	for r := b.ranges.Root(); r != nil; {
		left, right := r.node.Children()
		if r.end() <= addr {
			r = right
		} else {
			first, r = r, left
		}
	}
	if first == nil || first.Addr >= end || addr >= end {
		return nil
	}
	return first
}

// firstNotOf gives the first part of a block that work on another stream uses, or the zero Block.
func (b *Busy) firstNotOf(stream request.Stream, within core.Block) core.Block {
	end := within.Addr + uintptr(within.Size)
	for r := b.firstIn(within.Addr, end); r != nil; r = b.firstIn(r.end(), end) {
		if r.work.Stream != stream {
			from := max(r.Addr, within.Addr)
			return core.Block{Addr: from, Size: int(min(r.end(), end) - from)}
		}
		if r.end() >= end {
			break
		}
	}
	return core.Block{}
}

// keepsAtMost reports whether the ranges keep no more than so many bytes from other use, outside a block that has just been placed.
// A page is kept whole by any range in it.
func (b *Busy) keepsAtMost(most int64, placed core.Block) bool {
	page := uintptr(max(b.memory.Granule(), 1))
	if b.bytes+2*int64(page-1)*int64(b.count) <= most {
		return true
	}
	keptIn := func(from, to uintptr) (kept int64) {
		for r := b.firstIn(from, to); r != nil && kept <= most; r = b.firstIn(from, to) {
			start := max(r.Addr, from) & -page
			from = (min(r.end(), to) + page - 1) & -page
			kept += int64(from - start)
		}
		return kept
	}
	return keptIn(0, placed.Addr&-page)+keptIn((endOf(placed)+page-1)&-page, ^uintptr(0)) <= most
}

func (b *Busy) unplaceable(within core.Block) core.Block  { return b.firstNotOf(b.For, within) }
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
	r := &busyRange{Block: core.Block{Addr: from, Size: int(to - from)}, work: w}
	b.ranges.Insert(&r.node, r)
	b.byWork[w].Join(&r.ofWork, r)
	b.bytes += int64(r.Size)
	b.count++
}

func (b *Busy) remove(r *busyRange) {
	b.ranges.Remove(&r.node)
	r.ofWork.Leave()
	b.bytes -= int64(r.Size)
	b.count--
	if b.bytes == 0 {
		b.memory.placement.controls.Avoid(nil, nil)
	}
}

// Put frees a block, of whose work w is the last.
func (b *Busy) Put(tenant uint32, block core.Block, w *handle.Work) error {
	end := block.Addr + uintptr(block.Size)
	if above := b.firstIn(end, end+1); above != nil && above.work == w {
		above.Addr, above.Size = block.Addr, above.Size+block.Size // it keeps its place in the order
		b.bytes += int64(block.Size)
	} else {
		b.add(block.Addr, end, w)
	}
	return b.memory.FreeOf(tenant, block)
}

// Inherit implements lending.Reuser.
func (b *Busy) Inherit(block *ledger.Block) (last *handle.Work) {
	addr, end := block.Memory.Addr, block.Memory.Addr+uintptr(block.Memory.Size)
	for r := b.firstIn(addr, end); r != nil; r = b.firstIn(addr, end) {
		if last == nil || r.work.Number.Load() > last.Number.Load() {
			last = r.work
		}
		if rest := int(r.end() - end); r.Addr >= addr && r.end() > end { // it keeps its place in the order
			b.bytes -= int64(r.Size - rest)
			r.Addr, r.Size = end, rest
			break
		}
		b.remove(r)
		b.add(r.Addr, addr, r.work)
		b.add(end, r.end(), r.work)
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
		b.memory.idle.noteFreed(r.Block)
	}
	return true
}
