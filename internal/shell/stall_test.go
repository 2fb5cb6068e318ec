package shell_test

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

// A slowThing gets a device ready, and gives what is to be done beside other callers.
type slowThing func(b *testing.B, scale int) (*actors.Device, func())

func holdMany(b *testing.B, count int, opt func(i int) actors.AllocOption) *actors.Device {
	dev, held := PlainDevice(b, devices.Host(), actors.WithLimit(128*MiB)), make([]actors.Buffer, count)
	for i := range held {
		held[i], _ = dev.TryAlloc(64, opt(i))
	}
	b.Cleanup(func() {
		for _, buffer := range held {
			_ = buffer.Free() // an owner's end may have come first
		}
	})
	return dev
}

func untagged(int) actors.AllocOption { return actors.AllocOption{} }

func touchedCache(b *testing.B, size int) *actors.Device {
	dev := PlainDevice(b, devices.Host(), actors.WithLimit(int64(size+MiB)))
	cached, above := Alloc(b, dev, size), Alloc(b, dev, 64)
	clear(Must(cached.Bytes()).In(b))
	Free(b, cached)
	b.Cleanup(func() { Free(b, above) })
	return dev
}

var slowThings = map[string]slowThing{
	"refusal among 500,000 tags": func(b *testing.B, scale int) (*actors.Device, func()) {
		dev := holdMany(b, 500_000/scale, func(i int) actors.AllocOption { return actors.Tagged(strconv.Itoa(i)) })
		return dev, func() { require.Error(b, ErrorOf(dev.TryAlloc(128*MiB))) }
	},
	"growth to a million": func(b *testing.B, scale int) (*actors.Device, func()) {
		dev, held := PlainDevice(b, devices.Host()), make([]actors.Buffer, 1_100_000/scale)
		b.Cleanup(func() { Free(b, held...) })
		return dev, func() {
			for i := range held {
				held[i], _ = dev.TryAlloc(64)
			}
		}
	},
	"Live of a million": func(b *testing.B, scale int) (*actors.Device, func()) {
		dev := holdMany(b, 1_000_000/scale, untagged)
		return dev, func() { Must(dev.Live(Background)).In(b) }
	},
	"end of an owner of a million": func(b *testing.B, scale int) (*actors.Device, func()) {
		owner := NewProbe(SharedSystem())
		dev := holdMany(b, 1_000_000/scale, func(int) actors.AllocOption { return actors.OwnedBy(owner.Pid) })
		return dev, func() {
			owner.Stop(b)
			Eventually(b, "the frees", func() bool { return Stats(b, dev).Buffers < 2 })
		}
	},
	"Close of a pool of a million": func(b *testing.B, scale int) (*actors.Device, func()) {
		dev := PlainDevice(b, devices.Host(), actors.WithLimit(128*MiB))
		p := SpawnPool(b, dev, pool.Config{Size: 64, Keep: 1_000_000 / scale})
		return dev, func() { require.NoError(b, p.Close(Background)) }
	},
	"Flush of 2 GiB": func(b *testing.B, scale int) (*actors.Device, func()) {
		dev := touchedCache(b, 2*GiB/scale)
		return dev, func() { require.NoError(b, dev.Flush(Background)) }
	},
	"eviction of 2 GiB": func(b *testing.B, scale int) (*actors.Device, func()) {
		dev := touchedCache(b, 2*GiB/scale)
		return dev, func() { Free(b, Alloc(b, dev, 2*GiB/scale+512*KiB)) }
	},
	"pinning 2 GiB": func(b *testing.B, scale int) (*actors.Device, func()) {
		dev := PlainDevice(b, slowPinner{devices.Sim(8 * GiB)})
		return dev, func() { Free(b, Alloc(b, dev, 2*GiB/scale)) }
	},
	"refusal behind 100,000 works": func(b *testing.B, scale int) (*actors.Device, func()) {
		dev, stuck := PlainDevice(b, devices.Sim(4*MiB)), NewBarrier("ReadAt")
		src := Alloc(b, PlainDevice(b, &Hooked{Device: devices.Sim(GiB), Before: stuck.Hook}), 64)
		dst, s := Alloc(b, dev, 2*MiB), NewStream(b, dev)
		for range 100_000 / scale {
			require.NoError(b, s.Copy(dst, src))
		}
		b.Cleanup(func() {
			stuck.Open()
			Free(b, src, dst)
		})
		return dev, func() { require.Error(b, ErrorOf(dev.TryAlloc(3*MiB))) }
	},
	"zeroing 1 GiB for another client": func(b *testing.B, scale int) (*actors.Device, func()) {
		dev := touchedCache(b, GiB/scale)
		var clients [2]*actors.Device
		for i := range clients {
			clients[i] = Must(actors.Connect(Background, dev.System(), dev.PID())).In(b)
			b.Cleanup(func() { require.NoError(b, clients[i].Close(Background)) })
		}
		return clients[0], func() { Alloc(b, clients[1], GiB/scale-MiB) }
	},
}

// slowPinner takes 0.8 ms for each MiB, as cuMemHostAlloc does.
type slowPinner struct{ devices.Device }

func (p slowPinner) Info() devices.Info {
	info := p.Device.Info()
	info.FreeWaits = true
	return info
}

func (p slowPinner) Alloc(size int) (core.Block, error) {
	time.Sleep(time.Duration(size/MiB) * 800 * time.Microsecond)
	return p.Device.Alloc(size)
}

// Run it with -benchtime 1x.
func BenchmarkLongestStall(b *testing.B) {
	for _, name := range slices.Sorted(maps.Keys(slowThings)) {
		for _, scale := range []int{1, 10} {
			b.Run(fmt.Sprintf("%s/1:%d", name, scale), func(b *testing.B) {
				dev, slow := slowThings[name](b, scale)
				runtime.GC()
				var longest time.Duration
				for done, ended := Async(func() error { slow(); return nil }), false; !ended; ended = IsDone(done) {
					start := time.Now()
					small, err := dev.TryAlloc(64)
					longest = max(longest, time.Since(start))
					Free(b, Must(small, err).In(b))
					time.Sleep(100 * time.Microsecond)
				}
				b.ReportMetric(longest.Seconds()*1e3, "stall-ms")
			})
		}
	}
}
