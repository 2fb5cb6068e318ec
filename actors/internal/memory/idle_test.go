package memory_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestOnlyWhatWasIdleForTheWholeTimeGoesBack(t *testing.T) {
	for _, maker := range []DeviceMaker{OnHost, OnSim, OnHeap} {
		synctest.Test(t, func(t *testing.T) {
			dev := PlainDevice(t, maker.Open(t), actors.WithLimit(256*MiB), actors.WithIdleRelease(time.Minute))
			hot, burst, late := Alloc(t, dev, 8*MiB), Alloc(t, dev, 128*MiB), Alloc(t, dev, 16*MiB)
			Free(t, burst, hot)
			for second := range 200 {
				if second == 50 {
					Free(t, late)
				}
				calls := Stats(t, dev).DriverCalls
				Free(t, Alloc(t, dev, 8*MiB))
				require.Equal(t, calls, Stats(t, dev).DriverCalls)
				if want, known := map[int]float64{59: 152, 76: 24, 109: 24, 126: 8}[second]; known {
					require.InDelta(t, want, float64(Stats(t, dev).Reserved)/MiB, 0.2, "%s at %d s", maker.Name, second)
				}
				Pass(time.Second)
			}
			Pass(76 * time.Second)
			require.Zero(t, Stats(t, dev).Reserved)
		})
	}
}

func TestIdleReleaseIsTheDefaultOnlyOnTheHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		buffered := actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) { return core.NewBuffered(raw), nil })
		for dev, keeps := range map[*actors.Device]bool{
			PlainDevice(t, devices.Host()): false, PlainDevice(t, devices.Host(), buffered): false,
			PlainDevice(t, devices.Sim(GiB)): true, PlainDevice(t, devices.Host(), actors.WithIdleRelease(-1)): true,
		} {
			Free(t, Alloc(t, dev, MiB))
			Pass(13 * time.Second)
			require.Equal(t, keeps, Stats(t, dev).Reserved > 0)
		}
	})
}

func TestZeroedLeavesFreshPagesAlone(t *testing.T) {
	dev := PlainDevice(t, devices.Host(), actors.WithLimit(GiB))
	dirty := Alloc(t, dev, 10_000)
	Write(t, dirty, Pattern(1, 10_000))
	Free(t, dirty)
	before := ResidentBytes(t)
	b := Alloc(t, dev, 256*MiB, actors.Zeroed())
	b = Must(b.Resize(Background, 512*MiB)).In(t)
	require.Less(t, ResidentBytes(t)-before, 32*MiB)
	require.Equal(t, make([]byte, 20_000), Must(b.Bytes()).In(t)[:20_000])
	Free(t, b)
}
