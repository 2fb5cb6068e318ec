package tests

// The scenarios of PaddlePaddle's tests for its buffered allocator, aligned allocator and memory statistics.

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

var referenceDevices = []DeviceMaker{OnHost, OnSim, OnFake, OnCard}

// counting is a device as an allocator that counts its calls.
type counting struct {
	device        devices.Device
	allocs, frees int
	whole         map[uintptr]core.Block
}

func (c *counting) Alloc(size int) (core.Block, error) {
	c.allocs++
	b, err := c.device.Alloc(size)
	c.whole[b.Addr] = b
	return core.Block{Addr: b.Addr, Size: size}, err
}

func (c *counting) Free(b core.Block) error {
	c.frees++
	return c.device.Free(c.whole[b.Addr])
}

func (*counting) Flush() error { return nil }

func (c *counting) expect(t *testing.T, allocs, frees int) {
	t.Helper()
	require.Equal(t, [2]int{allocs, frees}, [2]int{c.allocs, c.frees})
	c.allocs, c.frees = 0, 0
}

func regionOf(t *testing.T, d devices.Device, size int) core.Block {
	b := Must(d.Alloc(size)).In(t)
	t.Cleanup(func() {
		require.NoError(t, d.Free(b))
		require.NoError(t, d.Close())
	})
	return core.Block{Addr: b.Addr, Size: size}
}

func TestPaddleThreadSafety(t *testing.T) {
	OnEach(t, append(slices.Clone(referenceDevices), OnHeap), func(t *testing.T, d devices.Device) {
		dev := leaktest.Device(t, d, actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
			chunk, err := raw.Alloc(1 << 20)
			return core.NewBuffered(core.NewBestFit(chunk)), err
		}))
		var group sync.WaitGroup
		for worker := range uint64(16) {
			group.Go(func() {
				random := rand.New(rand.NewPCG(worker, 0))
				for range 50 {
					want := Pattern(random.Uint64(), 1+random.IntN(128*KiB))
					b := Must(dev.Alloc(Background, len(want))).In(t)
					Write(t, b, want)
					assert.True(t, slices.Equal(want, Contents(t, b)))
					Free(t, b)
				}
			})
		}
		group.Wait()
		require.NoError(t, dev.Close(Background))
		require.Equal(t, int64(1<<20), Stats(t, dev).PeakReserved)
		require.Zero(t, Stats(t, dev).Reserved)
	})
}

func TestPaddleLazyFree(t *testing.T) {
	OnEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		under := &counting{device: d, whole: map[uintptr]core.Block{}}
		a := core.NewBuffered(under)

		require.NoError(t, a.Free(Must(a.Alloc(1025)).In(t)))
		under.expect(t, 1, 0)

		x := Must(a.Alloc(900)).In(t)
		under.expect(t, 0, 0)
		y := Must(a.Alloc(2048)).In(t)
		under.expect(t, 1, 0)
		require.NoError(t, a.Free(x))
		require.NoError(t, a.Free(y))
		under.expect(t, 0, 0)

		require.NoError(t, a.Flush())
		under.expect(t, 0, 2)
		require.NoError(t, d.Close())
	})
}

func TestPaddleGarbageCollection(t *testing.T) {
	OnEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		under := core.NewBestFit(regionOf(t, d, 2048))
		a := core.NewBuffered(under)
		x1, x2 := Must(a.Alloc(1600)).In(t), Must(a.Alloc(400)).In(t)
		require.NoError(t, a.Free(x1))
		require.NoError(t, a.Free(x2))

		x3 := Must(a.Alloc(1600)).In(t)
		require.Equal(t, x1, x3)
		require.NoError(t, a.Free(x3))

		x4 := Must(a.Alloc(2000)).In(t) // fits only when both cached blocks are evicted
		require.NoError(t, a.Free(x4))
		require.NoError(t, a.Flush())
		require.Equal(t, 1, under.FreeBlocks())
		require.NoError(t, ErrorOf(under.Alloc(2048)))
	})
}

func TestPaddleAlignedAllocator(t *testing.T) {
	OnEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		region := regionOf(t, d, 1<<20)
		for _, c := range []struct{ skew, alignment, offset int }{{0, 64, 0}, {1, 64, 63}, {200, 256, 56}, {5, 1, 0}} {
			start := region.Addr + uintptr(c.skew)
			a := Must(core.NewAligned(core.NewBestFit(core.Block{Addr: start, Size: 4096}), c.alignment)).In(t)
			b := Must(a.Alloc(1000)).In(t)
			require.Equal(t, core.Block{Addr: start + uintptr(c.offset), Size: 1000 + c.alignment - c.offset}, b)
			require.NoError(t, a.Free(b))
		}
		require.ErrorIs(t, ErrorOf(core.NewAligned(core.NewBestFit(region), 48)), core.ErrInvalid)
	})
}

func TestPaddleMemoryStats(t *testing.T) {
	sizes := []int{
		5278, 9593, 8492, 5041, 3351, 4232, 3706, 5963, 5896, 5057, 7527, 6235, 0, 7810, 940, 1239, 1945, 789, 2891, 7553,
		8046, 2685, 1332, 6547, 5238, 5345, 1133, 5475, 9137, 3111, 8478, 6350, 9395, 4, 1185, 2186, 357, 9774, 6743, 6136,
		7073, 7674, 5640, 3935, 528, 6699, 9821, 8717, 2264, 4708, 9936, 3566, 1373, 6955, 3694, 221, 309, 3617, 3793, 3334,
		7281, 1302,
	}
	OnEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		dev := leaktest.Device(t, d)
		total := 0
		for _, size := range sizes {
			b := Alloc(t, dev, size)
			require.Equal(t, size, b.Size())
			require.EqualValues(t, size, Stats(t, dev).Allocated)
			Free(t, b)
			total += size
		}
		require.EqualValues(t, slices.Max(sizes), Stats(t, dev).PeakAllocated)

		require.NoError(t, dev.ResetPeak(Background))
		require.Zero(t, Stats(t, dev).PeakAllocated)
		var holding, finished sync.WaitGroup
		holding.Add(len(sizes))
		for _, size := range sizes {
			finished.Go(func() {
				b := Alloc(t, dev, size)
				holding.Done()
				holding.Wait()
				Free(t, b)
			})
		}
		finished.Wait()
		require.EqualValues(t, total, Stats(t, dev).PeakAllocated)
	})
}
