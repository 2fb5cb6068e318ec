package pool

import (
	"context"
	"fmt"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/transfer"
)

// Packet is a writer's or a reader's handle to one buffer of a Queue: a small comparable value. Only Bytes blocks. A
// wrong step changes nothing, and is core.ErrInvalid, or core.ErrFreed once the packet has gone back to the queue.
type Packet struct {
	calls    *packetCalls // the writer's or the reader's
	key      ledger.Key
	reserved int // for writing
}

var errZeroPacket = fmt.Errorf("%w: the zero Packet", core.ErrInvalid)

func (p Packet) call(do *handler, size int, region *transfer.Region) error {
	_, err := p.calls.queue.actor.Call(context.Background(), do, p.key, size, region)
	return err
}

// Bytes gives the writer what it reserved, until Commit or Release, and the reader what was committed, until MarkRead.
// It waits for stream work that was queued on those bytes. The slice cannot be revoked, so do not use it after that.
// Where the CPU cannot address the memory, Bytes is core.ErrNotHost.
func (p Packet) Bytes() ([]byte, error) {
	if p.calls == nil {
		return nil, errZeroPacket
	}
	q := p.calls.queue
	if !q.isHost {
		return nil, fmt.Errorf("%w: %v: use the packet's Buffer", core.ErrNotHost, q.place())
	}
	mayHaveWork := q.table.Works.Load() != 0
	if addr, note, found := q.table.Find(p.key); found && !mayHaveWork {
		if p.calls.isReader && note != writingNote {
			return q.host.Bytes(addr, committedSize(note)), nil
		}
		if !p.calls.isReader && note == writingNote {
			return q.host.Bytes(addr, p.reserved), nil
		}
	}
	var region transfer.Region
	if err := p.call(&p.calls.bytes, p.reserved, &region); err != nil {
		return nil, err
	}
	if mayHaveWork {
		return q.actor.Root().Granted(p.key, region.Size).Bytes() // which waits for the work
	}
	if err := region.Revoked(); err != nil {
		return nil, err
	}
	bytes, _ := region.Bytes()
	return bytes, nil
}

// Buffer gives a second handle to what Bytes gives, for Copy and streams, which the caller must Free. The queue lends the buffer
// again only after that.
func (p Packet) Buffer() (actors.Buffer, error) {
	if p.calls == nil {
		return actors.Buffer{}, errZeroPacket
	}
	var region transfer.Region
	queue := p.calls.queue.actor
	key, err := queue.Call(context.Background(), &p.calls.retain, p.key, p.reserved, &region)
	if err != nil {
		return actors.Buffer{}, err
	}
	return actors.Buffer(queue.Root().Granted(key, region.Size)), nil
}

// Size gives the committed bytes. It is 0 before Commit, and once the packet is released or marked read.
func (p Packet) Size() int {
	if p.calls == nil {
		return 0
	}
	if _, note, found := p.calls.queue.table.Find(p.key); found {
		return committedSize(note)
	}
	var region transfer.Region
	if err := p.call(&p.calls.size, 0, &region); err != nil {
		return 0 // a packet that is gone has no size
	}
	return region.Size
}

// Commit hands the first n bytes to the readers. An n above what was reserved is core.ErrTooLarge, and the writer keeps
// the packet.
func (p Packet) Commit(n int) error {
	if p.calls == nil {
		return errZeroPacket
	}
	if 0 <= n && n <= p.reserved {
		return p.call(&p.calls.commit, n, nil)
	}
	// A wrong step is reported before a wrong size.
	if err := p.call(&p.calls.mayCommit, 0, nil); err != nil {
		return err
	}
	return p.calls.queue.checkSize(n, p.reserved, "the packet has reserved")
}

// Release gives a writer's packet back unread. After Commit it does nothing and returns nil, even once the packet was
// read, so defer it. For that reason a second Release is noticed only until the buffer is next released.
func (p Packet) Release() error {
	if p.calls == nil {
		return errZeroPacket
	}
	return p.call(&p.calls.release, 0, nil)
}

// MarkRead gives a reader's packet back.
func (p Packet) MarkRead() error {
	if p.calls == nil {
		return errZeroPacket
	}
	if p.calls.isReader && p.calls.queue.table.Free(p.key) {
		return nil
	}
	return p.call(&p.calls.markRead, 0, nil)
}
