package caching

import (
	"cmp"
	"context"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// Receive serves the messages that only a cache takes, and refuses those for new memory. It reports whether the message was one of those.
func (c *Cache) Receive(server *wire.Server, from wire.Asker, message any) bool {
	switch m := message.(type) {
	case *messages.Get:
		c.receiveGet(server, from, m)
	case *messages.Put:
		server.Conclude(from, c.receivePut(server, from, m))
	case *messages.Delete:
		server.Conclude(from, c.deleteIfOpen(m.GetKey()))
	case *messages.Alloc, *messages.AllocAll, *messages.Share, *messages.Claim, *messages.SetLimit, *messages.OnPressure, *messages.Attach:
		server.Conclude(from, c.refuse(core.ErrInvalid, "a cache takes no %T", message))
	default:
		return false
	}
	return true
}

func (c *Cache) receiveGet(server *wire.Server, from wire.Asker, m *messages.Get) {
	r := request.Request{Options: request.Options{Owner: m.GetOwner()}, Wait: m.GetWait().AsDuration() != 0}
	if err := cmp.Or(c.checkKey(m.GetKey()), c.caches.books.CheckOwner(r.Who())); err != nil || from.PID == nil {
		server.Conclude(from, err)
		return
	}
	server.AwaitHandle(from, m.GetWait(), func(w *lending.Waiter) {
		w.Request = r
		c.get(m.GetKey(), w, context.Background(), nil)
	})
}

func (c *Cache) receivePut(server *wire.Server, from wire.Asker, m *messages.Put) error {
	within := c.caches.state.Find(0)
	if server.IsRemote(from) { // a tenant there must not take its neighbour's buffer
		within = c.budget.Outer()
	}
	ref, err := within.Resolve(m.GetHandle())
	if err = cmp.Or(err, c.checkKey(m.GetKey())); err != nil {
		return err
	}
	return c.put(m.GetKey(), ref)
}
