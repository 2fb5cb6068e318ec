package actors_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestFailedSpawnClosesTheDevice(t *testing.T) {
	taken := leaktest.Device(t, devices.Sim(GiB), actors.WithName("taken"))
	for want, opt := range map[string]actors.Option{
		"less than one page": actors.WithLimit(2*MiB - 1),
		"most waiters":       actors.WithMaxWaiters(-1),
		"name exists":        actors.WithName("taken"),
		"no allocator":       actors.WithAllocator(func(core.Allocator) (core.Allocator, error) { return nil, nil }),
		"boom": actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
			Must(raw.Alloc(MiB)).In(t)
			panic("boom")
		}),
	} {
		calls := map[string]int{}
		d := HookPager(devices.Sim(GiB), func(method string) error {
			calls[method]++
			return nil
		})
		require.ErrorContains(t, ErrorOf(actors.SpawnDevice(taken.System(), d, opt)), want)
		require.Equal(t, 1, calls["Close"], want)
		require.Equal(t, calls["Alloc"], calls["Free"], want)
	}
}
