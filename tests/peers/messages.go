package main

import (
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/messages"
)

// spawnStock puts our allocator in an ordinary actor. It keeps no ledger and checks no handle.
func spawnStock(b *testing.B, system *actor.ActorSystem) *actor.PID {
	const limit = 1 << 30
	host := devices.Host()
	b.Cleanup(func() { check(host.Close()) })
	pager := host.(devices.Pager)
	paged := must(core.NewPaged(pager, must(pager.Reserve(limit)), pager.PageSize(), limit))
	return system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch m := ctx.Message().(type) {
		case *messages.Alloc:
			block := must(paged.Alloc(int(m.Size)))
			ctx.Respond(&messages.Allocated{Id: m.Id, Handle: &messages.Handle{Key: uint64(block.Addr), Size: m.Size}})
		case *messages.Free:
			check(paged.Free(core.Block{Addr: uintptr(m.Handle.Key), Size: int(m.Handle.Size)}))
			ctx.Respond(&messages.Done{Id: m.Id})
		}
	}))
}

func askByFuture(b *testing.B, system *actor.ActorSystem, pid *actor.PID) {
	for b.Loop() {
		grant := must(system.Root.RequestFuture(pid, &messages.Alloc{Size: bufferSize}, time.Minute).Result())
		must(system.Root.RequestFuture(pid, &messages.Free{Handle: grant.(*messages.Allocated).Handle}, time.Minute).Result())
	}
}

// pipeline has an ordinary actor keep a window of requests in flight.
func pipeline(b *testing.B, system *actor.ActorSystem, pid *actor.PID) {
	const window = 256
	asked, answered, finished := 0, 0, make(chan struct{})
	b.ResetTimer()
	system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch m := ctx.Message().(type) {
		case *messages.Allocated:
			ctx.Request(pid, &messages.Free{Handle: m.Handle})
		case *messages.Done:
			if answered++; answered == b.N {
				close(finished)
			}
		case *messages.Failed:
			panic(m)
		}
		for ; asked < min(answered+window, b.N); asked++ {
			ctx.Request(pid, &messages.Alloc{Size: bufferSize})
		}
	}))
	<-finished
	b.StopTimer()
}

func messageTable() table {
	ours := func(ask func(*testing.B, *actor.ActorSystem, *actor.PID)) contestant {
		return contestant{"allot", func(b *testing.B) {
			dev := spawnHost(b)
			ask(b, dev.System(), dev.PID())
		}}
	}
	stock := func(ask func(*testing.B, *actor.ActorSystem, *actor.PID)) contestant {
		return contestant{"stock mailbox", func(b *testing.B) {
			system := spawnHost(b).System()
			ask(b, system, spawnStock(b, system))
		}}
	}
	typed := contestant{"allot", func(b *testing.B) {
		for dev := spawnHost(b); b.Loop(); {
			check(must(dev.TryAlloc(bufferSize)).Free())
		}
	}}
	return table{name: "mailbox", title: "Mailboxes: ns for an alloc and a free", rows: []row{
		{"TryAlloc against RequestFuture", []contestant{typed, stock(askByFuture)}},
		{"RequestFuture", []contestant{ours(askByFuture), stock(askByFuture)}},
		{"pipelined", []contestant{ours(pipeline), stock(pipeline)}},
	}}
}
