package pool

import (
	"context"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lender"
	"github.com/allot/allot/internal/transfer"
)

// Packet is a writer's or a reader's handle to one buffer of a Queue: a small comparable value. No method blocks. A
// wrong step changes nothing, and is core.ErrInvalid, or core.ErrFreed once the packet has gone back to the queue.
type Packet struct {
	queue    *Queue
	key      ledger.Key
	reserved int // or forReading
}

const forReading = -1

var errZeroPacket = fmt.Errorf("%w: the zero Packet", core.ErrInvalid)

func (p Packet) send(op lender.Op, count int) (transfer.Region, error) {
	if p.queue == nil {
		return transfer.Region{}, errZeroPacket
	}
	_, region, err := p.queue.lender.Own(context.Background(), op, p.key, p.reserved, count)
	return region, err
}

func (p Packet) step(op lender.Op, count int) error {
	_, err := p.send(op, count)
	return err
}

// Bytes gives the writer what it reserved, until Commit or Release, and the reader what was committed, until MarkRead.
// The slice cannot be revoked, so do not use it after that.
func (p Packet) Bytes() ([]byte, error) {
	region, err := p.send(opBytes, 0)
	if err != nil {
		return nil, err
	}
	bytes, _ := region.Bytes()
	return bytes, nil
}

// Size gives the committed bytes. It is 0 before Commit, and once the packet is released or marked read.
func (p Packet) Size() int {
	region, _ := p.send(opSize, 0) // a packet that is gone has no size
	return region.Size
}

// Commit hands the first n bytes to the readers. An n above what was reserved is core.ErrTooLarge, and the writer keeps
// the packet.
func (p Packet) Commit(n int) error { return p.step(opCommit, n) }

// Release gives a writer's packet back unread. After Commit it does nothing and returns nil, even once the packet was
// read, so defer it. For that reason a second Release is noticed only until the buffer is next released.
func (p Packet) Release() error { return p.step(opRelease, 0) }

// MarkRead gives a reader's packet back.
func (p Packet) MarkRead() error { return p.step(opMarkRead, 0) }
