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
)

var referenceDevices = []deviceMaker{onHost, onSim, onFake, onCard}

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
	b := must(d.Alloc(size)).in(t)
	t.Cleanup(func() {
		require.NoError(t, d.Free(b))
		require.NoError(t, d.Close())
	})
	return core.Block{Addr: b.Addr, Size: size}
}

func TestPaddleThreadSafety(t *testing.T) {
	onEach(t, append(slices.Clone(referenceDevices), onHeap), func(t *testing.T, d devices.Device) {
		dev := leaktest.Device(t, d, actors.WithAllocator(func(raw core.Allocator) (core.Allocator, error) {
			chunk, err := raw.Alloc(1 << 20)
			return core.NewBuffered(core.NewBestFit(chunk)), err
		}))
		var group sync.WaitGroup
		for worker := range uint64(16) {
			group.Go(func() {
				random := rand.New(rand.NewPCG(worker, 0))
				for range 50 {
					want := pattern(random.Uint64(), 1+random.IntN(128*KiB))
					b := must(dev.Alloc(background, len(want))).in(t)
					write(t, b, want)
					assert.True(t, slices.Equal(want, contents(t, b)))
					free(t, b)
				}
			})
		}
		group.Wait()
		require.NoError(t, dev.Close(background))
		require.Equal(t, int64(1<<20), stats(t, dev).PeakReserved)
		require.Zero(t, stats(t, dev).Reserved)
	})
}

func TestPaddleLazyFree(t *testing.T) {
	onEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		under := &counting{device: d, whole: map[uintptr]core.Block{}}
		a := core.NewBuffered(under)

		require.NoError(t, a.Free(must(a.Alloc(1025)).in(t)))
		under.expect(t, 1, 0)

		x := must(a.Alloc(900)).in(t)
		under.expect(t, 0, 0)
		y := must(a.Alloc(2048)).in(t)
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
	onEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		under := core.NewBestFit(regionOf(t, d, 2048))
		a := core.NewBuffered(under)
		x1, x2 := must(a.Alloc(1600)).in(t), must(a.Alloc(400)).in(t)
		require.NoError(t, a.Free(x1))
		require.NoError(t, a.Free(x2))

		x3 := must(a.Alloc(1600)).in(t)
		require.Equal(t, x1, x3)
		require.NoError(t, a.Free(x3))

		x4 := must(a.Alloc(2000)).in(t) // fits only when both cached blocks are evicted
		require.NoError(t, a.Free(x4))
		require.NoError(t, a.Flush())
		require.Equal(t, 1, under.FreeBlocks())
		require.NoError(t, errorOf(under.Alloc(2048)))
	})
}

func TestPaddleAlignedAllocator(t *testing.T) {
	onEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		region := regionOf(t, d, 1<<20)
		for _, c := range []struct{ skew, alignment, offset int }{{0, 64, 0}, {1, 64, 63}, {200, 256, 56}, {5, 1, 0}} {
			start := region.Addr + uintptr(c.skew)
			a := must(core.NewAligned(core.NewBestFit(core.Block{Addr: start, Size: 4096}), c.alignment)).in(t)
			b := must(a.Alloc(1000)).in(t)
			require.Equal(t, core.Block{Addr: start + uintptr(c.offset), Size: 1000 + c.alignment - c.offset}, b)
			require.NoError(t, a.Free(b))
		}
		require.ErrorIs(t, errorOf(core.NewAligned(core.NewBestFit(region), 48)), core.ErrInvalid)
	})
}

func TestPaddleMemoryStats(t *testing.T) {
	sizes := []int{
		5278, 9593, 8492, 5041, 3351, 4232, 3706, 5963, 5896, 5057, 7527, 6235, 0, 7810, 940, 1239, 1945, 789, 2891, 7553,
		8046, 2685, 1332, 6547, 5238, 5345, 1133, 5475, 9137, 3111, 8478, 6350, 9395, 4, 1185, 2186, 357, 9774, 6743, 6136,
		7073, 7674, 5640, 3935, 528, 6699, 9821, 8717, 2264, 4708, 9936, 3566, 1373, 6955, 3694, 221, 309, 3617, 3793, 3334,
		7281, 1302,
	}
	onEach(t, referenceDevices, func(t *testing.T, d devices.Device) {
		dev := leaktest.Device(t, d)
		total := 0
		for _, size := range sizes {
			b := alloc(t, dev, size)
			require.Equal(t, size, b.Size())
			require.EqualValues(t, size, stats(t, dev).Allocated)
			free(t, b)
			total += size
		}
		require.EqualValues(t, slices.Max(sizes), stats(t, dev).PeakAllocated)

		require.NoError(t, dev.ResetPeak(background))
		require.Zero(t, stats(t, dev).PeakAllocated)
		var holding, finished sync.WaitGroup
		holding.Add(len(sizes))
		for _, size := range sizes {
			finished.Go(func() {
				b := alloc(t, dev, size)
				holding.Done()
				holding.Wait()
				free(t, b)
			})
		}
		finished.Wait()
		require.EqualValues(t, total, stats(t, dev).PeakAllocated)
	})
}
