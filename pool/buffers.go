package pool

import (
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// buffers is the inside of a Pool.
type buffers struct {
	freeList
	server *wire.Server
}

// configure lets waiters line up. A queue's do not, since each Commit would move them to the ordinary queue.
func (b *buffers) configure(c *shell.Config) { c.IsExhausted = b.isExhausted }

func (b *buffers) bind(_ *shell.Actor, server *wire.Server) { b.server = server }

func (b *buffers) Receive(from wire.Asker, message any) bool {
	switch m := message.(type) {
	case *messages.Request:
		b.server.Request(from, request.Request{Options: request.OptionsOf(m)}, m.GetWait(), 0)
	case *messages.RequestAll:
		r := request.Request{Options: request.OptionsOf(m)}
		var err error
		r.All, err = request.NewAll(b.place(), int(m.GetCount()))
		if err != nil {
			b.server.Conclude(from, err)
		} else {
			b.server.Request(from, r, m.GetWait(), 0)
		}
	default:
		return false
	}
	return true
}

func (b *buffers) stats() Stats {
	return Stats{InUse: b.inUse(), Idle: len(b.idle), Waiters: b.inside.Books.Queue.Demand().Waiters}
}

func (b *buffers) Stats(*shell.Budget) *messages.Stats {
	stats := b.stats()
	return &messages.Stats{Figures: &messages.Stats_Pool{Pool: &messages.PoolStats{
		InUse: int64(stats.InUse), Idle: int64(stats.Idle), Waiters: int64(stats.Waiters),
	}}}
}
