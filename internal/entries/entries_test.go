package entries

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestATableFindsWhatAMapDoes(t *testing.T) {
	table, want, random := NewTable(), map[string]ID{}, rand.New(rand.NewPCG(1, 1))
	for range 200_000 {
		n := random.IntN(20_000)
		key := strings.Repeat(fmt.Sprint(n, " "), 1+n%7*(n%11))
		id := table.Find(key)
		if id != want[key] {
			t.Fatalf("%q has entry %d, and not %d", key, id, want[key])
		}
		if id == 0 {
			want[key], _ = table.Add(key)
		} else if random.IntN(2) == 0 {
			table.Unlink(id)
			table.Remove(id)
			delete(want, key)
		}
	}
	require.Equal(t, len(want), table.Len())
}

func TestAScanDoesNotEvictWhatIsInUseAndAGhostSkipsProbation(t *testing.T) {
	p := Policy{Table: NewTable()}
	use := func(key string) (hit bool) {
		if id := p.Table.Find(key); id != 0 {
			p.Table.At(id).Use()
			return true
		}
		if p.Table.Len() == 100 {
			victim := p.Victim()
			p.Evicted(victim)
			p.Table.Unlink(victim)
			p.Table.Remove(victim)
		}
		id, _ := p.Table.Add(key)
		p.Offer(id)
		return false
	}
	use("hot")
	use("hot")
	for i := range 1000 {
		use(fmt.Sprint(i))
	}
	require.True(t, use("hot"))
	require.False(t, use("880"))
	require.Equal(t, inMain, p.Table.At(p.Table.Find("880")).queue)
}
