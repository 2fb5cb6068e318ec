package slots

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNumbersStartAtOneAndAreUsedAgain(t *testing.T) {
	var table Table[string]
	require.Zero(t, table.Len())
	require.Equal(t, []uint32{1, 2}, []uint32{table.Add("a"), table.Add("b")})
	table.Remove(1)
	require.Empty(t, *table.At(1), "a removed value must not be kept from the collector")
	require.Equal(t, 1, table.Len())
	require.EqualValues(t, 1, table.Add("c"))
	require.Equal(t, []string{"c", "b"}, []string{*table.At(1), *table.At(2)})
	require.Equal(t, 3, table.Bound())
}

func TestNoValueMovesAsAListGrows(t *testing.T) {
	var list List[int]
	first := list.At(list.Lengthen())
	*list.Reach(10 * pageLength) = 7
	require.Same(t, first, list.At(0))
	require.Equal(t, []int{0, 7}, []int{*list.At(pageLength), *list.At(10 * pageLength)})
	require.False(t, list.Has(10*pageLength+1))
}
