package memory

import (
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/line"
)

// This file remembers what free memory holds, so that a block is cleared only where it must be.
//
// A range is known to be zero while it is fresh from the kernel, and to be a budget's own after that budget has freed it. Of any
// other range nothing is known. A range is forgotten as soon as it is lent, and also when there are too many: to forget is always
// safe, and costs only a clearing.

const (
	mostKnownRanges = 4096
	// Two dirty parts that are nearer than this are cleared as one, since each may cost a call of the driver.
	leastCleanGap = 32 << 10
	// zeros stands for the budget of a range that is all zero.
	zeros = 0
)

// A knownRange holds only zeros, and the bytes of the budget whose serial is its fact.
type knownRange = freeRange[uint64]

// contents has the known ranges.
type contents struct {
	ranges rangeSet[uint64]
	byAge  line.Line[*knownRange]
	spare  *knownRange // so that a loop of Alloc and Free takes nothing from the Go heap
	// notesFresh is set while memory is taken for a request that will Inspect it. A device that has no such request keeps no range.
	notesFresh bool
}

func (c *contents) add(from, to uintptr, budget uint64) {
	if c.byAge.Len() == mostKnownRanges {
		c.remove(c.byAge.Oldest().Value)
	}
	r := c.spare
	if r == nil {
		r = new(knownRange)
	}
	c.spare, r.from, r.to, r.fact = nil, from, to, budget
	c.ranges.add(r, &c.byAge)
}

func (c *contents) remove(r *knownRange) {
	c.ranges.remove(r)
	c.spare = r
}

func (c *contents) forget(from, to uintptr) {
	for r := c.ranges.firstIn(from, to); r != nil; r = c.ranges.firstIn(from, to) {
		switch end := r.to; {
		case r.from >= from && end <= to:
			c.remove(r)
		case r.from >= from:
			r.from = to
		default:
			r.to = from
			if end > to {
				c.add(to, end, r.fact)
			}
		}
	}
}

// note records what a free range holds, as one with its neighbours that hold the same.
func (c *contents) note(from, to uintptr, budget uint64) {
	c.forget(from, to)
	if below := c.ranges.firstIn(from-1, from); below != nil && below.fact == budget {
		from = below.from
		c.remove(below)
	}
	if above := c.ranges.firstIn(to, to+1); above != nil && above.fact == budget {
		to = above.to
		c.remove(above)
	}
	c.add(from, to, budget)
}

// cameFromDevice follows each page or chunk that the driver gives. Its addresses may have been another's before.
func (c *contents) cameFromDevice(block core.Block, isZero bool) {
	if isZero && c.notesFresh {
		c.note(block.Addr, endOf(block), zeros)
	} else {
		c.forget(block.Addr, endOf(block))
	}
}

// knowsContents is false where others write to free memory: the checks poison it, and a user's allocator may keep its books there.
func (m *Memory) knowsContents() bool { return m.guarded == nil && m.placement != nil }

// Vacate says that a range, which is about to be freed, holds only zeros and the bytes of the budget with that serial.
func (m *Memory) Vacate(vacated core.Block, budget uint64) {
	if vacated.Size > 0 && m.knowsContents() {
		m.driver.contents.note(vacated.Addr, endOf(vacated), budget)
	}
}

// Inspect appends the parts of a range that may hold anything but zeros and the bytes of the budget with that serial.
func (m *Memory) Inspect(dirty []core.Block, within core.Block, budget uint64) []core.Block {
	c, at, end := &m.driver.contents, within.Addr, endOf(within)
	dirtyUpTo := func(to uintptr) {
		switch last := len(dirty) - 1; {
		case to <= at:
		case last >= 0 && at-endOf(dirty[last]) < leastCleanGap:
			dirty[last].Size = int(to - dirty[last].Addr)
		default:
			dirty = append(dirty, blockBetween(at, to))
		}
	}
	for r := c.ranges.firstIn(at, end); r != nil; r = c.ranges.firstIn(r.to, end) {
		if r.fact == zeros || r.fact == budget {
			dirtyUpTo(r.from)
			at = r.to
		}
	}
	dirtyUpTo(end)
	return dirty
}

// Occupy must follow each block that is lent or has grown, after its Inspect if it has one. What it holds is then its holder's affair.
func (m *Memory) Occupy(block core.Block) {
	if c := &m.driver.contents; c.byAge.Len() > 0 {
		c.forget(block.Addr, endOf(block))
	}
}
