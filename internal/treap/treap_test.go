package treap

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/allot/allot/internal/testdata/seeded"
)

type number struct {
	node             Node[*number]
	key, weight, sum int
	inTree           bool
}

func (n *number) Before(other *number) bool { return n.key < other.key }

func (n *number) total() int {
	if n == nil {
		return 0
	}
	return n.sum
}

func (n *number) Summarize(left, right *number) bool {
	old := n.sum
	n.sum = left.total() + n.weight + right.total()
	return n.sum != old
}

func (n *number) height() int {
	if n == nil {
		return 0
	}
	left, right := n.node.Children()
	return 1 + max(left.height(), right.height())
}

func TestSummariesFollowEveryChange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var tree Tree[*number]
		var numbers [24]number
		for range 200 {
			key := rapid.IntRange(0, len(numbers)-1).Draw(t, "key")
			n := &numbers[key]
			if n.inTree && rapid.Bool().Draw(t, "remove") {
				tree.Remove(&n.node)
				n.inTree, n.weight = false, 0
			} else if n.inTree {
				n.weight = rapid.IntRange(0, 3).Draw(t, "weight")
				n.node.Update()
			} else {
				n.key, n.weight, n.inTree = key, rapid.IntRange(0, 3).Draw(t, "weight"), true
				tree.Insert(&n.node, n)
			}
			sum := 0
			for i := range numbers {
				sum += numbers[i].weight
			}
			require.Equal(t, sum, tree.Root().total())
			require.NoError(t, tree.Check())
		}
	})
}

func TestItemsThatComeInOrderStayBalanced(t *testing.T) {
	var tree Tree[*number]
	for key := range 1 << 16 {
		n := &number{key: key}
		tree.Insert(&n.node, n)
	}
	require.Less(t, tree.Root().height(), 4*16)
}
