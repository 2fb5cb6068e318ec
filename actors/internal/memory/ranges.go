package memory

import (
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/line"
	"github.com/allot/allot/internal/treap"
)

// A freeRange is the free addresses from one up to another, and a fact about them.
type freeRange[Fact any] struct {
	from, to uintptr
	fact     Fact
	node     treap.Node[*freeRange[Fact]]
	inLine   line.Entry[*freeRange[Fact]]
}

// Before implements treap.Item.
func (r *freeRange[Fact]) Before(other *freeRange[Fact]) bool { return r.from < other.from }

// Summarize implements treap.Item.
func (*freeRange[Fact]) Summarize(_, _ *freeRange[Fact]) bool { return false }

// A rangeSet has ranges that do not overlap, by address. So a range may shrink, or grow into unclaimed addresses, where it stands.
type rangeSet[Fact any] struct {
	tree treap.Tree[*freeRange[Fact]]
}

// add also puts the range at the end of a line of the caller's.
func (s *rangeSet[Fact]) add(r *freeRange[Fact], in *line.Line[*freeRange[Fact]]) {
	s.tree.Insert(&r.node, r)
	in.Join(&r.inLine, r)
}

func (s *rangeSet[Fact]) remove(r *freeRange[Fact]) {
	s.tree.Remove(&r.node)
	r.inLine.Leave()
}

// firstIn gives the lowest range that overlaps some addresses, or nil.
func (s *rangeSet[Fact]) firstIn(from, to uintptr) (first *freeRange[Fact]) {
	for r := s.tree.Root(); r != nil; {
		left, right := r.node.Children()
		if r.to <= from {
			r = right
		} else {
			first, r = r, left
		}
	}
	if first == nil || first.from >= to || from >= to {
		return nil
	}
	return first
}

func endOf(block core.Block) uintptr { return block.Addr + uintptr(block.Size) }

func blockBetween(from, to uintptr) core.Block { return core.Block{Addr: from, Size: int(to - from)} }
