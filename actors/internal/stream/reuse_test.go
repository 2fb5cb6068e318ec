package stream_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

func TestOnlyItsOwnStreamGetsBusyMemoryAndItCountsOnce(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		s, other, claim := NewStream(t, dev), NewStream(t, dev), Claim(t, dev, 8*MiB)
		halves := []actors.Buffer{Alloc(t, claim, 4*MiB), Alloc(t, claim, 4*MiB)}
		release := Stall(t, s, halves...)
		Free(t, halves...)
		merged := Granted(t, claim.AllocFuture(Background, 6*MiB, actors.OnStream(s)))
		require.Equal(t, []int64{8 * MiB, 6 * MiB}, []int64{Stats(t, dev).Allocated, Stats(t, claim).Allocated})
		Free(t, merged)
		require.NoError(t, claim.SetLimit(Background, 0))
		Free(t, Alloc(t, dev, 8*MiB, actors.OnStream(s), actors.Zeroed()), Alloc(t, dev, 0, actors.OnStream(s), actors.Zeroed()))
		part := Alloc(t, dev, MiB, actors.OnStream(s))

		require.ErrorIs(t, ErrorOf(dev.TryAlloc(1)), core.ErrOutOfMemory)
		require.ErrorIs(t, ErrorOf(dev.TryAlloc(1, actors.OnStream(other))), core.ErrOutOfMemory)
		require.NoError(t, dev.Flush(Background))
		plain, read := dev.AllocFuture(Background, MiB), Async(func() error { return ErrorOf(part.ReadAt(make([]byte, 1), 0)) })
		Pass(time.Minute)
		require.False(t, IsDone(plain.Done()) || IsDone(read))
		require.EqualValues(t, 8*MiB, Stats(t, dev).Reserved)
		release()
		require.NoError(t, <-read)
		Free(t, part, Must(plain.Result()).In(t))
	})
}

func TestAPoolLendsABusyBufferToItsStreamAndBytesWaits(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		s, p := NewStream(t, dev), SpawnPool(t, PlainDevice(t, devices.Heap()), pool.Config{Size: KiB, Keep: 1})
		first := Request(t, p)
		release := Stall(t, s, first)
		waiter := p.RequestFuture(Background, actors.OnStream(s))
		Free(t, first)
		second := Granted(t, waiter)
		Must(second.Addr()).In(t)
		viewed := Async(func() error { return ErrorOf(second.Bytes()) })
		Pass(time.Second)
		require.False(t, IsDone(viewed))
		Free(t, second)
		Free(t, Request(t, p, actors.OnStream(s)))
		require.ErrorIs(t, ErrorOf(p.TryRequest()), core.ErrOutOfMemory)
		release()
		<-viewed
		Free(t, Must(p.Request(Background)).In(t))
	})
}

func TestAFencePipesItsEnd(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	s, p := NewStream(t, dev), NewProbe(dev.System())
	release := Stall(t, s)
	good := Must(s.Fence()).In(t)
	require.NoError(t, s.Run(func(native uintptr) error { return devices.SimLaunch(native, func() { panic("a bad kernel") }) }))
	good.PipeTo(p.Pid, 1)
	Must(s.Fence()).In(t).PipeTo(p.Pid, 2)
	release()
	Expect[*messages.Done](t, p, 1)
	require.ErrorContains(t, Expect[*messages.Failed](t, p, 2), "a bad kernel")
	good.PipeTo(p.Pid, 3)
	Expect[*messages.Done](t, p, 3)
	require.ErrorIs(t, devices.SimLaunch(1, func() {}), core.ErrInvalid)
}

func BenchmarkOnStream(b *testing.B) {
	for _, name := range []string{"plain", "on stream", "on stream, of busy memory"} {
		b.Run(name, func(b *testing.B) {
			dev := PlainDevice(b, devices.Sim(GiB))
			s, busy := NewStream(b, dev), Alloc(b, dev, 8*MiB)
			if strings.HasSuffix(name, "busy memory") {
				Stall(b, s, busy)
			}
			Free(b, busy)
			var opt actors.AllocOption
			if name != "plain" {
				opt = actors.OnStream(s)
			}
			for b.Loop() {
				if buffer, err := dev.TryAlloc(64*KiB, opt); err != nil || buffer.Free() != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// The cycle includes the end of the work, and its unpinning.
func BenchmarkRun(b *testing.B) {
	for _, count := range []int{1024, 4096, 65_536} {
		b.Run(fmt.Sprint("buffers=", count), func(b *testing.B) {
			dev := PlainDevice(b, devices.Sim(GiB))
			s, uses := NewStream(b, dev), Must(dev.AllocAll(Background, slices.Repeat([]int{256}, count))).In(b)
			b.ResetTimer()
			for range b.N {
				require.NoError(b, s.Run(Nothing, uses...))
			}
			Finish(b, s)
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/buffer")
			b.StopTimer()
			Free(b, uses...)
		})
	}
}
