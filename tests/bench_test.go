package tests

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/pool"
)

func plainDevice(b testing.TB, d devices.Device, opts ...actors.Option) *actors.Device {
	dev := must(actors.SpawnDevice(nil, d, opts...)).in(b)
	b.Cleanup(func() { require.NoError(b, dev.Close(background)) })
	return dev
}

func allocAndFree(b *testing.B, dev *actors.Device, size int) {
	b.ReportAllocs()
	for b.Loop() {
		buffer, err := dev.TryAlloc(size)
		if err != nil || buffer.Free() != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkAllocFree(b *testing.B) { allocAndFree(b, plainDevice(b, devices.Host()), 64*KiB) }

func BenchmarkPoolCycle(b *testing.B) {
	p := spawnPool(b, plainDevice(b, devices.Host()), pool.Config{Size: 64 * KiB, Keep: 1})
	b.ReportAllocs()
	for b.Loop() {
		buffer, err := p.Request(background)
		if err != nil || buffer.Free() != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkPacketCycle(b *testing.B) {
	q := must(pool.SpawnQueue(background, plainDevice(b, devices.Host()), pool.QueueConfig{})).in(b)
	b.ReportAllocs()
	for b.Loop() {
		if err := packetCycle(q); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkCancel cancels a future in the middle of a line, and parks another.
func BenchmarkCancel(b *testing.B) {
	for _, parked := range []int{100, 100_000} {
		b.Run(fmt.Sprintf("parked=%d", parked), func(b *testing.B) {
			p := spawnPool(b, plainDevice(b, devices.Host()), pool.Config{Size: 1, Keep: 1})
			held := request(b, p)
			futures := make([]*actors.Future, parked)
			for i := range futures {
				futures[i] = p.RequestFuture(background)
			}
			for i := 0; b.Loop(); i++ {
				f := &futures[parked/2+i%(parked/2)]
				(*f).Cancel()
				*f = p.RequestFuture(background)
			}
			for _, f := range futures {
				f.Cancel()
			}
			free(b, held)
		})
	}
}
