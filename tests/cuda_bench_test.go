package tests

// These need a card: go test ./tests -run '^$' -bench CUDA -count 6

import (
	"math"
	"testing"
	"unsafe"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/internal/testdata/cudatest"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/internal/trace"
)

// bare calls the driver as cheaply as Go can.
//
//go:uintptrescapes
func bare(b *testing.B, symbol uintptr, args ...uintptr) {
	if result, _, _ := purego.SyscallN(symbol, args...); int32(result) != 0 {
		b.Fatalf("the driver gave error %d", int32(result))
	}
}

// runBound runs a peer's benchmark with the context bound throughout, and a stream.
func runBound(b *testing.B, name string, dev *actors.Device, run func(b *testing.B, stream uintptr)) {
	b.Run(name, func(b *testing.B) {
		s := NewStream(b, dev)
		require.NoError(b, s.Run(func(native uintptr) error {
			run(b, native)
			return nil
		}))
		require.NoError(b, s.Close(Background))
	})
}

// keepAsyncPoolWarm stops cuMemFreeAsync from giving memory back, which is its fastest setting.
func keepAsyncPoolWarm(driver *cudatest.Driver) {
	const releaseThreshold = 4
	var memoryPool uintptr
	threshold := uint64(math.MaxUint64)
	driver.Must("cuDeviceGetDefaultMemPool", uintptr(unsafe.Pointer(&memoryPool)), 0)
	driver.Must("cuMemPoolSetAttribute", memoryPool, releaseThreshold, uintptr(unsafe.Pointer(&threshold)))
}

func BenchmarkCUDAAllocFree(b *testing.B) {
	driver := cudatest.Card(b)
	dev := PlainDevice(b, driver.Open(0))
	b.Run("by=allot", func(b *testing.B) {
		Free(b, Alloc(b, dev, MiB))
		calls := Stats(b, dev).DriverCalls
		allocAndFree(b, dev, MiB)
		require.Equal(b, calls, Stats(b, dev).DriverCalls)
	})
	var addr uintptr
	runBound(b, "by=cuMemAllocAsync", dev, func(b *testing.B, stream uintptr) {
		keepAsyncPoolWarm(driver)
		take, give := driver.Symbol("cuMemAllocAsync"), driver.Symbol("cuMemFreeAsync")
		for b.Loop() {
			bare(b, take, uintptr(unsafe.Pointer(&addr)), MiB, stream)
			bare(b, give, addr, stream)
		}
	})
	runBound(b, "by=cuMemAlloc", dev, func(b *testing.B, _ uintptr) {
		take, give := driver.Symbol("cuMemAlloc_v2"), driver.Symbol("cuMemFree_v2")
		for b.Loop() {
			bare(b, take, uintptr(unsafe.Pointer(&addr)), MiB)
			bare(b, give, addr)
		}
	})
}

func BenchmarkCUDAReplay(b *testing.B) {
	driver := cudatest.Card(b)
	dev := PlainDevice(b, driver.Open(0))
	events, _ := loadTrace(b, "../examples/replay/bert-serve.csv.gz")
	b.Run("by=allot", func(b *testing.B) {
		replay(b, dev, events)
		for b.Loop() {
			replay(b, dev, events)
		}
	})
	runBound(b, "by=cuMemAllocAsync", dev, func(b *testing.B, stream uintptr) {
		keepAsyncPoolWarm(driver)
		take, give := driver.Symbol("cuMemAllocAsync"), driver.Symbol("cuMemFreeAsync")
		live := make([]uintptr, len(events))
		pass := func() {
			for _, e := range events {
				if e.Action == trace.Allocate {
					bare(b, take, uintptr(unsafe.Pointer(&live[e.Slot])), uintptr(e.Size), stream)
				} else {
					bare(b, give, live[e.Slot], stream)
				}
			}
		}
		for pass(); b.Loop(); {
			pass()
		}
	})
}

func BenchmarkCUDACopy(b *testing.B) {
	const size = 256 * MiB
	driver := cudatest.Card(b)
	dev := PlainDevice(b, driver.Open(0))
	onCard, pinned, ordinary := Alloc(b, dev, size), Alloc(b, PlainDevice(b, driver.Pinned()), size), Pattern(1, size)
	defer Free(b, onCard, pinned)
	cardAddr, pinnedAddr := Must(onCard.Addr()).In(b), Must(pinned.Addr()).In(b)
	for _, c := range []struct {
		name, function string
		dst, src       uintptr
		ours           func() error
	}{
		{"pinned-upload", "cuMemcpyHtoD_v2", cardAddr, pinnedAddr, func() error { return actors.Copy(Background, onCard, pinned) }},
		{"pinned-download", "cuMemcpyDtoH_v2", pinnedAddr, cardAddr, func() error { return actors.Copy(Background, pinned, onCard) }},
		{"ordinary-upload", "cuMemcpyHtoD_v2", cardAddr, uintptr(unsafe.Pointer(&ordinary[0])), func() error { return ErrorOf(onCard.WriteAt(ordinary, 0)) }},
	} {
		b.Run("copy="+c.name+"/by=allot", func(b *testing.B) {
			for b.SetBytes(size); b.Loop(); {
				require.NoError(b, c.ours())
			}
		})
		runBound(b, "copy="+c.name+"/by=driver", dev, func(b *testing.B, _ uintptr) {
			for b.SetBytes(size); b.Loop(); {
				driver.Must(c.function, c.dst, c.src, size)
				driver.Must("cuCtxSynchronize")
			}
		})
	}
}
