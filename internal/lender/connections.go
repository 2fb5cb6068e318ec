package lender

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/messages"
)

// This file is the device's side of actors.Connect.

// A watch tells of a client that was killed. Only a lease tells of one whose messages stopped coming.
const lease = 10 * time.Second

// A connection is an owner that must keep renewing its lease. The actors on its node that it names as owners end with it.
type connection struct {
	token  uint64
	self   *owner
	owners map[*owner]struct{}
	expiry *time.Timer
}

func (d *Desk) receiveForDevice(from *asker, message any) {
	device, ok := d.stock.(DeviceStock)
	if !ok {
		d.conclude(from, d.misdirected(message))
		return
	}
	var err error
	switch m := message.(type) {
	case *messages.ResetPeak:
		device.ResetPeak()
	case *messages.Attach:
		if err = d.attach(from); err == nil {
			return
		}
	case *messages.Renew:
		var c *connection
		if c, err = d.connection(m.GetConnection()); err == nil {
			c.expiry.Reset(lease)
		}
	case *messages.Detach:
		if c := d.connections[m.GetConnection()]; c != nil {
			c.self.end()
		}
	}
	d.conclude(from, err)
}

func (d *Desk) attach(from *asker) error {
	if err := cmp.Or(d.refusal, d.checkOwner(from.pid)); err != nil || from.pid == nil {
		return err
	}
	c := &connection{token: rand.Uint64() | 1, owners: map[*owner]struct{}{}}
	c.self = d.takeOn(&Request{Owner: from.pid, via: c})
	c.expiry = time.AfterFunc(lease, func() { d.Post(c.self.end) })
	d.connections[c.token] = c

	l := d.lender
	d.reply(from, &messages.Attached{
		Id: from.id, Connection: c.token, Issuer: l.name, Incarnation: l.incarnation, System: l.config.System.ID,
		Kind: l.Place().Kind, Index: int64(l.Place().Index), Limit: l.config.Limit, Unit: int64(l.config.Unit),
	})
	return nil
}

func (d *Desk) connection(token uint64) (*connection, error) {
	if c := d.connections[token]; c != nil {
		return c, nil
	}
	return nil, fmt.Errorf("%w: %v: the connection has ended, and its buffers were freed", core.ErrDevice, d.lender.Place())
}

// through makes a request a connection's, unless the token is 0.
func (d *Desk) through(token uint64, r *Request) error {
	if token == 0 {
		return nil
	}
	c, err := d.connection(token)
	if err != nil {
		return err
	}
	if r.Zeroed = true; r.Owner == nil {
		r.Owner = actor.NewPID(c.self.pid.Address, c.self.pid.Id)
	}
	if r.Owner.Address == c.self.pid.Address {
		r.via = c
	}
	return nil
}

// disconnect ends all of a connection but its own handles and waiters, which the end of its owner sees to.
func (d *Desk) disconnect(c *connection) {
	if d.connections[c.token] == nil {
		return
	}
	delete(d.connections, c.token)
	c.expiry.Stop()
	d.letGo(c.self)
	for o := range c.owners {
		if o != c.self {
			o.end()
		}
	}
}

// receiveGetLive asks the pools too, which a turn may not wait for.
func (d *Desk) receiveGetLive(from *asker, start int64) {
	const pageBytes, entryBytes, mostTagRunes = 1 << 20, 32, 64 << 10
	if from.pid == nil {
		return
	}
	page := &messages.Live{Id: from.id}
	fault.Go(d.lender.Place(), func() error {
		out, err := d.lender.Live(context.Background())
		bytes := 0
		for _, h := range out[min(max(start, 0), int64(len(out))):] {
			if page.More = bytes > pageBytes; page.More {
				break
			}
			tag := strings.ToValidUTF8(fmt.Sprintf("%.*s", mostTagRunes, h.Tag), "\uFFFD")
			entry := &messages.Live_Entry{Size: int64(h.Size), Tag: tag, Stack: h.Stack.String(), Key: uint64(h.Key)}
			page.Entries, bytes = append(page.Entries, entry), bytes+entryBytes+len(tag)+len(entry.Stack)
		}
		return err
	}, func(err error) {
		d.Post(func() {
			if err != nil {
				d.conclude(from, err)
			} else {
				d.reply(from, page)
			}
		})
	})
}
