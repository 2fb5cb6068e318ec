package account

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestIndexesShareAPartOfTheTotalAndAreToldAtOnceWhenTheyMustGo(t *testing.T) {
	const total = 800 << 20
	var a Account
	a.SetMachine(Machine{Total: total, Capacity: total, Free: Unlimited})
	wakes := 0
	large, small := &Member{Wake: func() { wakes++ }}, &Member{Wake: func() {}}
	a.Join(large)
	a.Join(small)
	most := func(m *Member, index int64) int64 { return a.Settle(m, Use{Index: index}, time.Time{}).Index }
	require.EqualValues(t, 100<<20, most(large, 90<<20))
	require.EqualValues(t, 50<<20, most(small, 10<<20), "an equal part")
	require.EqualValues(t, 90<<20, most(large, 90<<20), "what the other does not use")

	a.Observe(Heap{Cycle: 1, Live: total / 2, Overhead: 1})
	require.Zero(t, wakes)
	a.Observe(Heap{Cycle: 2, Live: total * 90 / 100, Overhead: 1})
	require.Equal(t, 1, wakes)
	require.Zero(t, most(large, 90<<20))
	require.Positive(t, most(small, 10<<20), "to empty a small index would not save the process")
}
