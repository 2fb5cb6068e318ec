package pool

import (
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// buffers is the inside of a Pool.
type buffers struct {
	freeList
	state  *shell.State
	server *wire.Server
}

func (b *buffers) bind(a *shell.Actor, server *wire.Server) { b.state, b.server = a.State(), server }

func (b *buffers) Receive(from wire.Asker, message any) bool {
	m, ok := message.(*messages.Request)
	if ok {
		b.server.Request(from, request.Request{
			Alignment: 1, Zeroed: m.GetZeroed(), Note: ledger.Note{Tag: m.GetTag()}, Owner: request.Owner{PID: m.GetOwner()},
		}, m.GetWait(), 0)
	}
	return ok
}

func (b *buffers) stats() Stats {
	return Stats{InUse: b.inUse(), Idle: len(b.idle), Waiters: b.state.Waiters.Demand().Waiters}
}

func (b *buffers) Stats() *messages.Stats {
	stats := b.stats()
	return &messages.Stats{Figures: &messages.Stats_Pool{Pool: &messages.PoolStats{
		InUse: int64(stats.InUse), Idle: int64(stats.Idle), Waiters: int64(stats.Waiters),
	}}}
}
