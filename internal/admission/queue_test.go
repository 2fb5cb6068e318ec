package admission

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestNoWaiterThatMayGoIsLeftBehind(t *testing.T) {
	require.NoError(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		q, supply, now := Queue{Grace: time.Second}, Supply{}, time.Unix(1, 0)
		var waiting []*Entry
		remove := func(e *Entry) {
			q.Remove(e)
			waiting = slices.DeleteFunc(waiting, func(other *Entry) bool { return other == e })
		}
		t.Repeat(map[string]func(*rapid.T){
			"ask": func(t *rapid.T) {
				waiting = append(waiting, &Entry{Size: rapid.IntRange(1, 20).Draw(t, "size"), Alignment: 1, Since: now})
				q.Add(waiting[len(waiting)-1])
			},
			"cancel": func(t *rapid.T) {
				if len(waiting) > 0 {
					remove(rapid.SampledFrom(waiting).Draw(t, "who"))
				}
			},
			"free": func(t *rapid.T) { supply.Room += rapid.IntRange(1, 10).Draw(t, "size") },
			"wait": func(*rapid.T) { now = now.Add(400 * time.Millisecond) },
			"": func(t *rapid.T) {
				for e := q.Next(supply, now); e != nil; e = q.Next(supply, now) {
					if e.Size > supply.Room {
						q.Failed(e, AwaitsFree, supply, now)
						continue
					}
					require.True(t, e == waiting[0] || now.Sub(e.Since) >= q.Grace, "it passed too early")
					supply.Room -= e.Size
					remove(e)
				}
				require.NoError(t, q.Check())
				for i, e := range waiting {
					if e.Size <= supply.Room {
						require.True(t, i > 0 && now.Sub(e.Since) < q.Grace, "it may go, and still waits")
						require.WithinRange(t, q.Deadline(), now, e.Since.Add(q.Grace))
					}
				}
			},
		})
	})
}
