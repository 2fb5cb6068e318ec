package backend

import (
	"cmp"
	"slices"

	"github.com/allot/allot/core"
)

// Layout is a device's ranges of addresses, lowest first, and the parts of them that have memory.
type Layout struct{ Ranges, Held []core.Block }

const mapCells = 256

// A strip lays ranges of addresses side by side: the regions of a paged device, or the chunks of another.
type strip struct {
	AddressMap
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
	c.Cells = make([]Cell, (length+c.CellBytes-1)/c.CellBytes)
	return c
}

// paint ignores what is in no range, which a user's allocator may have from elsewhere.
func (c *strip) paint(addr uintptr, size int, add func(cell *Cell, bytes int64)) {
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
