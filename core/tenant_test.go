package core

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestTenantsShareNoPageAndAreChargedForTheirOwn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const page, limit, tenants = 32, 2048, 3
		all := Block{Addr: 4096, Size: 16384}
		a, err := NewPaged(&modelPager{t: t, backed: newByteModel(all), room: limit, page: page}, all, page, limit)
		require.NoError(t, err)
		bytes, live := newByteModel(all), [tenants + 1][]Block{}
		anyTenant, anySize := rapid.Uint32Range(1, tenants), rapid.IntRange(1, 200)
		anyBlock := func(t *rapid.T) (tenant uint32, i int) {
			tenant = anyTenant.Draw(t, "tenant")
			if len(live[tenant]) == 0 {
				t.Skip("it has no block")
			}
			return tenant, rapid.IntRange(0, len(live[tenant])-1).Draw(t, "block")
		}
		t.Repeat(map[string]func(*rapid.T){
			"alloc": func(t *rapid.T) {
				tenant, mostCost, ahead := anyTenant.Draw(t, "tenant"), rapid.IntRange(0, 300).Draw(t, "cost"), rapid.IntRange(0, 300).Draw(t, "ahead")
				size, before := anySize.Draw(t, "size"), a.controls().InUse()
				if b, err := a.controls().AllocApart(tenant, size, 2*size*rapid.IntRange(0, 1).Draw(t, "growable"), anyAlignment.Draw(t, "alignment"), mostCost, ahead); err == nil {
					bytes.mark(t, b, true)
					live[tenant] = append(live[tenant], b)
				}
				require.LessOrEqual(t, int(a.controls().InUse()-before), mostCost)
			},
			"resize": func(t *rapid.T) {
				tenant, i := anyBlock(t)
				b := &live[tenant][i]
				bytes.mark(t, *b, false)
				*b, _ = a.controls().ResizeApart(tenant, *b, anySize.Draw(t, "size"), math.MaxInt)
				bytes.mark(t, *b, true)
			},
			"free": func(t *rapid.T) {
				tenant, i := anyBlock(t)
				require.NoError(t, a.controls().FreeApart(tenant, live[tenant][i]))
				bytes.mark(t, live[tenant][i], false)
				live[tenant] = slices.Delete(live[tenant], i, i+1)
			},
			"": func(t *rapid.T) {
				owners := map[uintptr]int{}
				for tenant, blocks := range live {
					before := len(owners)
					for _, b := range blocks {
						for p := b.Addr / page; p <= (b.end()-1)/page; p++ {
							require.Contains(t, []int{0, tenant}, owners[p])
							owners[p] = tenant
						}
					}
					footprint, _ := a.controls().Footprint(uint32(tenant))
					require.Equal(t, (len(owners)-before)*page, footprint)
				}
				require.EqualValues(t, len(owners)*page, a.controls().InUse())
			},
		})
	})
}
