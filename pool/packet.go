package pool

import (
	"context"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/transfer"
)

// Packet is a writer's or a reader's handle to one buffer of a Queue: a small comparable value. No method blocks. A
// wrong step changes nothing, and is core.ErrInvalid, or core.ErrFreed once the packet has gone back to the queue.
type Packet struct {
	queue      *Queue
	key        ledger.Key
	forReading bool
	reserved   int // for writing
}

var errZeroPacket = fmt.Errorf("%w: the zero Packet", core.ErrInvalid)

// call runs the handler that pick chooses among the writer's, or the reader's.
func (p Packet) call(pick func(*packetCalls) handler, size int) (transfer.Region, error) {
	if p.queue == nil {
		return transfer.Region{}, errZeroPacket
	}
	calls := &p.queue.packets.calls.writer
	if p.forReading {
		calls = &p.queue.packets.calls.reader
	}
	_, region, err := p.queue.actor.Call(context.Background(), pick(calls), p.key, size)
	return region, err
}

// Bytes gives the writer what it reserved, until Commit or Release, and the reader what was committed, until MarkRead.
// The slice cannot be revoked, so do not use it after that.
func (p Packet) Bytes() ([]byte, error) {
	region, err := p.call(func(c *packetCalls) handler { return c.bytes }, p.reserved)
	if err != nil {
		return nil, err
	}
	bytes, _ := region.Bytes()
	return bytes, nil
}

// Size gives the committed bytes. It is 0 before Commit, and once the packet is released or marked read.
func (p Packet) Size() int {
	region, err := p.call(func(c *packetCalls) handler { return c.size }, 0)
	if err != nil {
		return 0 // a packet that is gone has no size
	}
	return region.Size
}

// Commit hands the first n bytes to the readers. An n above what was reserved is core.ErrTooLarge, and the writer keeps
// the packet.
func (p Packet) Commit(n int) error {
	if 0 <= n && n <= p.reserved {
		_, err := p.call(func(c *packetCalls) handler { return c.commit }, n)
		return err
	}
	// A wrong step is reported before a wrong size.
	if _, err := p.call(func(c *packetCalls) handler { return c.mayCommit }, 0); err != nil {
		return err
	}
	return p.queue.packets.checkSize(n, p.reserved, "the packet has reserved")
}

// Release gives a writer's packet back unread. After Commit it does nothing and returns nil, even once the packet was
// read, so defer it. For that reason a second Release is noticed only until the buffer is next released.
func (p Packet) Release() error {
	_, err := p.call(func(c *packetCalls) handler { return c.release }, 0)
	return err
}

// MarkRead gives a reader's packet back.
func (p Packet) MarkRead() error {
	_, err := p.call(func(c *packetCalls) handler { return c.markRead }, 0)
	return err
}
