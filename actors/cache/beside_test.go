package cache_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/cache"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestAHitWithoutATurnCountsAgainstAPlainRequest(t *testing.T) {
	for name, promise := range map[string]func(*testing.T, *actors.Device) *actors.Device{
		"Min":   func(t *testing.T, dev *actors.Device) *actors.Device { return Share(t, dev, "", 16*MiB, 0) },
		"claim": func(t *testing.T, dev *actors.Device) *actors.Device { return Claim(t, dev, 16*MiB) },
	} {
		t.Run(name, func(t *testing.T) {
			dev := PlainDevice(t, devices.Host(), actors.WithLimit(64*MiB))
			Free(t, Alloc(t, dev, 64*MiB)) // so that the device need not ask the process's account for more
			tenant, c := promise(t, dev), spawn(t, dev, cache.Config{})
			defer Free(t, Alloc(t, tenant, MiB))
			fill(t, c, dev, 1, 8*MiB)
			for range 8 { // the later ones take no turn
				Free(t, Must(c.TryGet("0")).In(t))
			}
			defer Free(t, Must(c.TryGet("0")).In(t))
			if b, err := dev.TryAlloc(44 * MiB); err == nil {
				defer Free(t, b)
			}
			Free(t, Must(tenant.TryAlloc(15*MiB)).In(t))
		})
	}
}

// overfill has a cache fill its device, and a request then evict for its pages. From then on the device keeps slack.
func overfill(t *testing.T, c *cache.Cache, dev *actors.Device, count int) {
	fill(t, c, dev, count, 96*KiB)
	Free(t, Alloc(t, dev, MiB))
}

func TestSlackIsNotTakenFromAMin(t *testing.T) {
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(32*MiB))
	earlier := spawn(t, dev, cache.Config{})
	overfill(t, earlier, dev, 400)
	require.NoError(t, earlier.Close(Background))

	share := Share(t, dev, "", 24*MiB, 0)
	c := spawn(t, share, cache.Config{})
	fill(t, c, share, 184, 128*KiB)
	for range 100 {
		Free(t, Alloc(t, dev, MiB), Alloc(t, dev, 7*MiB))
	}
	require.Zero(t, stats(t, c).Evictions)
}

func TestRoomThatIsOnlyPromisedIsSlack(t *testing.T) {
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(32*MiB))
	c := spawn(t, dev, cache.Config{})
	overfill(t, c, dev, 400)
	defer Free(t, Alloc(t, Claim(t, dev, 24*MiB), KiB))
	for range 100 {
		Free(t, Alloc(t, dev, MiB))
	}
	require.Greater(t, stats(t, c).Bytes, int64(26*MiB))
}

func TestAnEntryThatGoesForSlackReachesTheTierBelow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := leaktest.Device(t, devices.Host(), actors.WithLimit(16*MiB))
		c := spawn(t, dev, cache.Config{Below: []*actors.Device{leaktest.Device(t, devices.Host(), actors.WithLimit(64*MiB))}})
		overfill(t, c, dev, 200)
		for i := range 200 {
			synctest.Wait()
			require.NoError(t, c.Put(fmt.Sprint("tried", i), Must(dev.TryAlloc(96*KiB)).In(t)))
		}
		synctest.Wait()
		require.Greater(t, stats(t, c).Entries, 370, "only a TryAlloc that finds no room may drop an entry")
	})
}
