package tests

import (
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

func plainDevice(b testing.TB, d devices.Device, opts ...actors.Option) *actors.Device {
	dev := must(actors.SpawnDevice(nil, d, opts...)).in(b)
	b.Cleanup(func() { require.NoError(b, dev.Close(background)) })
	return dev
}

func BenchmarkAllocFree(b *testing.B) {
	b.Run("mailbox=allot", func(b *testing.B) {
		dev := plainDevice(b, devices.Host())
		b.ReportAllocs()
		for b.Loop() {
			buffer, err := dev.TryAlloc(64 * KiB)
			if err != nil || buffer.Free() != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("mailbox=stock", func(b *testing.B) {
		host := devices.Host()
		defer host.Close()
		pager := host.(devices.Pager)
		paged := must(core.NewPaged(pager, must(pager.Reserve(GiB)).in(b), pager.PageSize(), GiB)).in(b)
		root := quietSystem().Root
		pid := root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
			switch m := ctx.Message().(type) {
			case int:
				block, _ := paged.Alloc(m)
				ctx.Respond(block)
			case core.Block:
				ctx.Respond(paged.Free(m))
			}
		}))
		b.ReportAllocs()
		for b.Loop() {
			block, _ := root.RequestFuture(pid, 64*KiB, patience).Result()
			if failure, err := root.RequestFuture(pid, block, patience).Result(); failure != nil || err != nil {
				b.Fatal(failure, err)
			}
		}
	})
}
