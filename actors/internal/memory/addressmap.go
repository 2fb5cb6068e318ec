package memory

import (
	"cmp"
	"maps"
	"slices"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/report"
)

const mapCells = 256

// A strip lays ranges of addresses side by side: the regions of a paged device, or the chunks of another.
type strip struct {
	report.AddressMap
	ranges []core.Block // by address
	starts []int64      // where each begins on the strip
}

func newStrip(ranges []core.Block) *strip {
	c := &strip{ranges: ranges}
	var length int64
	for _, r := range ranges {
		c.starts, length = append(c.starts, length), length+int64(r.Size)
	}
	c.CellBytes = max((length+mapCells-1)/mapCells, 1)
	c.Cells = make([]report.Cell, (length+c.CellBytes-1)/c.CellBytes)
	return c
}

// paint ignores what is in no range, which a user's allocator may have from elsewhere.
func (c *strip) paint(addr uintptr, size int, add func(cell *report.Cell, bytes int64)) {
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

// AddressMap shows where the blocks in books lie, and what is cached around them.
func (m *Memory) AddressMap(books *ledger.Ledger) report.AddressMap {
	d := &m.driver
	held := slices.SortedFunc(maps.Keys(d.blocks), func(x, y core.Block) int { return cmp.Compare(x.Addr, y.Addr) })
	ranges := held
	if d.paged != nil {
		held = slices.Collect(d.paged.Committed())
		ranges = usedParts(d.regions, held)
	}
	c := newStrip(ranges)
	for _, block := range held {
		c.paint(block.Addr, block.Size, func(cell *report.Cell, bytes int64) { cell.Cached += bytes })
	}
	painted := make([]bool, books.BlockIDs())
	for _, id := range books.Handles() {
		block := books.Block(id)
		if painted[id] || block.Lazy {
			continue
		}
		addr := block.Addr()
		painted[id] = true
		if m.guarded != nil {
			addr = m.guarded.countedAs[addr].Addr
		}
		c.paint(addr, block.Size, func(cell *report.Cell, bytes int64) { cell.Live, cell.Cached = cell.Live+bytes, cell.Cached-bytes })
	}
	return c.AddressMap
}

// usedParts gives each region up to the end of its last committed page, by address.
func usedParts(regions, committed []core.Block) (parts []core.Block) {
	for _, region := range regions {
		part := core.Block{Addr: region.Addr}
		for _, run := range committed {
			if offset := run.Addr - region.Addr; offset < uintptr(region.Size) {
				part.Size = int(offset) + run.Size
			}
		}
		parts = append(parts, part)
	}
	slices.SortFunc(parts, func(x, y core.Block) int { return cmp.Compare(x.Addr, y.Addr) })
	return parts
}
