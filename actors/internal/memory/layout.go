package memory

import (
	"cmp"
	"maps"
	"slices"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
)

// Layout says where the memory that is held lies.
func (m *Memory) Layout() backend.Layout {
	d := &m.driver
	if d.paged == nil {
		chunks := slices.SortedFunc(maps.Keys(d.blocks), func(x, y core.Block) int { return cmp.Compare(x.Addr, y.Addr) })
		return backend.Layout{Ranges: chunks, Held: chunks}
	}
	committed := slices.Collect(d.paged.Committed())
	return backend.Layout{Ranges: usedParts(d.regions, committed), Held: committed}
}

// Site gives a block's address in the Layout.
func (m *Memory) Site(block core.Block) uintptr { return m.countedAs(block).Addr }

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
