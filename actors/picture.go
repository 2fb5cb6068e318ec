package actors

import (
	"cmp"
	"maps"
	"slices"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/lender"
)

const pictureCells = 256

// A canvas lays ranges of addresses side by side: the one range of a paged device, or the chunks of another.
type canvas struct {
	lender.Picture
	ranges []core.Block // by address
	starts []int64      // where each begins on the canvas
}

func newCanvas(ranges []core.Block) *canvas {
	c := &canvas{ranges: ranges}
	var length int64
	for _, r := range ranges {
		c.starts, length = append(c.starts, length), length+int64(r.Size)
	}
	c.CellBytes = max((length+pictureCells-1)/pictureCells, 1)
	c.Cells = make([]lender.Cell, (length+c.CellBytes-1)/c.CellBytes)
	return c
}

// paint ignores what is in no range, which a user's allocator may have from elsewhere.
func (c *canvas) paint(addr uintptr, size int, add func(cell *lender.Cell, bytes int64)) {
	i, exact := slices.BinarySearchFunc(c.ranges, addr, func(r core.Block, addr uintptr) int { return cmp.Compare(r.Addr, addr) })
	if !exact {
		i--
	}
	if i < 0 || addr-c.ranges[i].Addr+uintptr(size) > uintptr(c.ranges[i].Size) {
		return
	}
	start := c.starts[i] + int64(addr-c.ranges[i].Addr)
	for at, end := start, start+int64(size); at < end; {
		cell := at / c.CellBytes
		next := min(end, (cell+1)*c.CellBytes)
		add(&c.Cells[cell], next-at)
		at = next
	}
}

// Picture implements lender.DeviceStock.
func (s *stock) Picture() lender.Picture {
	b := &s.budget
	held := slices.SortedFunc(maps.Keys(b.blocks), func(x, y core.Block) int { return cmp.Compare(x.Addr, y.Addr) })
	ranges := held
	if b.paged != nil && b.top > 0 {
		ranges, held = []core.Block{{Addr: b.region.Addr, Size: int(b.top - b.region.Addr)}}, slices.Collect(b.paged.Committed())
	}
	c := newCanvas(ranges)
	for _, block := range held {
		c.paint(block.Addr, block.Size, func(cell *lender.Cell, bytes int64) { cell.Cached += bytes })
	}
	books := b.desk.Ledger()
	painted := make([]bool, books.BlockIDs())
	for _, id := range books.Handles() {
		block := books.Block(id)
		if painted[id] || block.Lazy {
			continue
		}
		addr := block.Addr()
		if painted[id] = true; s.twin != nil {
			addr = s.twin.countedAs[addr].Addr
		}
		c.paint(addr, block.Size, func(cell *lender.Cell, bytes int64) { cell.Live, cell.Cached = cell.Live+bytes, cell.Cached-bytes })
	}
	return c.Picture
}
