package tests

import (
	"testing"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/pool"
)

func allocAndFree(b *testing.B, dev *actors.Device, size int) {
	b.ReportAllocs()
	for b.Loop() {
		buffer, err := dev.TryAlloc(size)
		if err != nil || buffer.Free() != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkAllocFree(b *testing.B) { allocAndFree(b, PlainDevice(b, devices.Host()), 64*KiB) }

func BenchmarkPoolCycle(b *testing.B) {
	p := SpawnPool(b, PlainDevice(b, devices.Host()), pool.Config{Size: 64 * KiB, Keep: 1})
	b.ReportAllocs()
	for b.Loop() {
		buffer, err := p.Request(Background)
		if err != nil || buffer.Free() != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkPacketCycle(b *testing.B) {
	q := Must(pool.SpawnQueue(Background, PlainDevice(b, devices.Host()), pool.QueueConfig{})).In(b)
	b.ReportAllocs()
	for b.Loop() {
		if err := PacketCycle(q); err != nil {
			b.Fatal(err)
		}
	}
}
