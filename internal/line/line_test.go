package line

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	_ "github.com/allot/allot/internal/testdata/seeded"
)

func TestLineAgreesWithASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var l Line[int]
		var entries [8]Entry[int]
		model := []int{}
		for _, i := range rapid.SliceOf(rapid.IntRange(0, len(entries)-1)).Draw(t, "who joins or leaves") {
			if at := slices.Index(model, i); at >= 0 {
				entries[i].Leave()
				model = slices.Delete(model, at, at+1)
			} else {
				l.Join(&entries[i], i)
				model = append(model, i)
			}
			require.Equal(t, model, slices.AppendSeq([]int{}, l.All()))
			require.Equal(t, len(model), l.Len())
			require.Equal(t, slices.Contains(model, i), entries[i].Line() == &l)
		}
	})
}
