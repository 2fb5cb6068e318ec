package pool

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// A handler is the turn of one of a queue's typed calls.
type handler = shell.CustomHandler

// queueCalls has the handlers, bound to their queue once so that a call allocates nothing.
type queueCalls struct {
	next, tryNext  handler
	writer, reader packetCalls
}

// packetCalls is what each method of a Packet does.
type packetCalls struct {
	queue    *packets
	isReader bool

	bytes, size, commit, mayCommit, release, markRead, retain handler
}

func newQueueCalls(q *packets) queueCalls {
	notForReaders := q.wrongStep("a reader cannot Commit or Release a packet, only MarkRead it")
	committedBytes := handler{Run: q.committedBytes}
	return queueCalls{
		next:    handler{Run: q.next, BesideLeases: q.nextBesideLeases},
		tryNext: handler{Run: q.tryNext, BesideLeases: func(c *shell.Custom) (bool, error) { return true, q.tryNext(c) }},
		writer: packetCalls{
			queue: q,
			bytes: handler{Run: q.reservedBytes}, size: committedBytes, retain: q.retain(q.reservedBytes),
			commit: handler{Run: q.commitCall, BesideLeases: q.commitBesideLeases}, mayCommit: handler{Run: q.checkWriting},
			release:  handler{Run: q.release, BesideLeases: q.releaseBesideLeases},
			markRead: q.wrongStep("a writer cannot MarkRead a packet"),
		},
		reader: packetCalls{
			queue: q, isReader: true,
			bytes: committedBytes, size: committedBytes, retain: q.retain(q.committedBytes),
			commit: notForReaders, mayCommit: notForReaders, release: notForReaders,
			markRead: handler{Run: q.markRead, BesideLeases: func(c *shell.Custom) (bool, error) { return q.unlessLeased(c, q.markRead) }},
		},
	}
}

func (q *packets) tryNext(c *shell.Custom) error {
	switch {
	case q.hasNext():
		c.Key = q.takeOldest()
		return nil
	case q.ended():
		return q.inside.Books.Root.Refusal
	}
	return ErrEmpty
}

func (q *packets) next(c *shell.Custom) error {
	if q.hasNext() || q.ended() {
		return q.tryNext(c)
	}
	if err := q.checkReaders(); err != nil {
		return err
	}
	c.WaitIn = &q.readers
	return nil
}

func (q *packets) checkReaders() error {
	if q.readers.Len() >= q.cfg.MaxWaiters {
		return fmt.Errorf("%w: %v: %s: %d readers already wait, the most allowed", core.ErrOutOfMemory, q.place(), q.title, q.readers.Len())
	}
	return nil
}

// retain makes the handler of Packet.Buffer from that of Packet.Bytes.
func (q *packets) retain(bytes func(*shell.Custom) error) handler {
	return handler{Run: func(c *shell.Custom) (err error) {
		if err := bytes(c); err != nil {
			return err
		}
		c.Key, err = q.inside.Books.Retain(c.Key, request.Owner{}, c.Stack)
		return err
	}}
}

func (q *packets) isLive(key ledger.Key) bool { return q.inside.Books.Ledger.Find(key) != 0 }

func (q *packets) gone() error {
	return fmt.Errorf("%w: %v: the packet has gone back to its queue", core.ErrFreed, q.place())
}

// wrongStep makes the handler of a method that is not for this side of the queue.
func (q *packets) wrongStep(why string) handler {
	return handler{Run: func(c *shell.Custom) error {
		if !q.isLive(c.Key) {
			return q.gone()
		}
		return fmt.Errorf("%w: %v: %s", core.ErrInvalid, q.place(), why)
	}}
}

func (q *packets) checkWriting(c *shell.Custom) error {
	switch {
	case !q.isLive(c.Key):
		return q.gone()
	case q.state(c.Key).phase != writing:
		return fmt.Errorf("%w: %v: the packet is already committed", core.ErrInvalid, q.place())
	}
	return nil
}

// setRegion stores field by field. A wide copy of what was just stored in pieces would stall the processor.
func (q *packets) setRegion(c *shell.Custom, size int) {
	whole := q.regionOf(c.Key)
	c.Region.Medium, c.Region.Addr, c.Region.Size = whole.Medium, whole.Addr, size
}

func (q *packets) reservedBytes(c *shell.Custom) error {
	if err := q.checkWriting(c); err != nil {
		return err
	}
	q.setRegion(c, c.Size)
	return nil
}

func (q *packets) committedBytes(c *shell.Custom) error {
	if !q.isLive(c.Key) {
		return q.gone()
	}
	q.setRegion(c, q.state(c.Key).size)
	return nil
}

func (q *packets) commitCall(c *shell.Custom) error {
	if err := q.checkWriting(c); err != nil {
		return err
	}
	q.inside.Books.Disown(c.Key) // it is the queue's now, and outlives its writer
	q.commit(c.Key, c.Size)
	return nil
}

// release does nothing for a packet that was committed, even once that was read.
func (q *packets) release(c *shell.Custom) error {
	state := q.state(c.Key)
	switch {
	case state.released == c.Key:
		return q.gone()
	case !q.isLive(c.Key) || state.phase != writing:
		return nil
	}
	return q.inside.Books.Free(c.Key, c.Stack)
}

func (q *packets) markRead(c *shell.Custom) error {
	if !q.isLive(c.Key) {
		return q.gone()
	}
	state := q.state(c.Key)
	if state.phase != reading {
		return fmt.Errorf("%w: %v: the packet is not one that is being read", core.ErrInvalid, q.place())
	}
	state.phase, state.size = noPacket, 0
	q.reading--
	q.disown(c.Key)
	return q.inside.Books.Free(c.Key, c.Stack)
}
