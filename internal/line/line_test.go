package line

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestLineAgreesWithASlice(t *testing.T) {
	require.NoError(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		var l Line[int]
		var model []*Entry[int]
		var now, cutoff int64
		leave := func(e *Entry[int]) {
			e.Leave()
			model = slices.DeleteFunc(model, func(other *Entry[int]) bool { return other == e })
		}
		t.Repeat(map[string]func(*rapid.T){
			"join": func(t *rapid.T) {
				for _, size := range rapid.SliceOfN(rapid.IntRange(1, 20), 1, 5).Draw(t, "sizes") {
					now++
					model = append(model, &Entry[int]{Size: size, Arrived: time.Unix(now, 0)})
					l.Join(model[len(model)-1])
				}
			},
			"leave": func(t *rapid.T) {
				if len(model) > 0 {
					leave(model[rapid.IntRange(0, len(model)-1).Draw(t, "who")])
				}
			},
			"age": func(t *rapid.T) {
				cutoff = rapid.Int64Range(cutoff, now).Draw(t, "cutoff")
				l.Age(time.Unix(cutoff, 0))
			},
			"pass": func(t *rapid.T) {
				room := rapid.IntRange(0, 40).Draw(t, "room")
				var want, got []*Entry[int]
				left := room
				for _, e := range model {
					if e.Arrived.Unix() <= cutoff && e.Size <= left {
						want, left = append(want, e), left-e.Size
					}
				}
				l.Pass(room, func(e *Entry[int]) int {
					got, room = append(got, e), room-e.Size
					leave(e)
					return room
				})
				require.True(t, slices.Equal(want, got))
			},
			"": func(t *rapid.T) {
				require.Equal(t, len(model), l.Len())
				require.True(t, len(model) == 0 && l.Oldest() == nil || l.Oldest() == model[0])
			},
		})
	})
}
