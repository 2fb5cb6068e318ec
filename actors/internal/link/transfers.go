package link

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// A small transfer, and any within one actor system, goes as messages of up to chunkSize bytes, one after the other.
const chunkSize = 256 << 10

// A link has few chunks in flight at once, which bounds the Go heap that they take on both sides. The server cannot hold messages
// back, so a transfer that would pass mostBytesInFlight goes in bulk, where it can.
const mostChunksInFlight, mostBytesInFlight = 32, 128 << 10

// A window counts the transfers that are in flight as messages.
type window struct {
	places chan struct{}
	bytes  atomic.Int64
}

// A block is a transfer.Far.
type block struct {
	session *session
	key     ledger.Key
}

func (b block) ReadAt(p []byte, addr uintptr) error  { return b.Read(context.Background(), p, addr) }
func (b block) WriteAt(p []byte, addr uintptr) error { return b.Write(context.Background(), p, addr) }

func (b block) Read(ctx context.Context, p []byte, addr uintptr) error {
	s := b.session
	return s.move(ctx, p, addr, b.readBulk, func(chunk []byte, addr uintptr) error {
		question := &messages.Read{Id: s.newID(), Handle: s.handleOf(b.key, addr, len(chunk)), Size: int64(len(chunk))}
		data, err := ask[*messages.Data](ctx, s, timed, question)
		if err == nil && copy(chunk, data.Data) != len(chunk) {
			return s.failure("%d bytes came for %d", len(data.Data), len(chunk))
		}
		return err
	})
}

func (b block) Write(ctx context.Context, p []byte, addr uintptr) error {
	s := b.session
	return s.move(ctx, p, addr, b.writeBulk, func(chunk []byte, addr uintptr) error {
		data := bytes.Clone(chunk) // the message may still be queued after this call has failed, when the chunk is no longer ours to read
		return s.askToWrite(ctx, timed, func(term transfer.Term) message {
			return &messages.Write{Id: s.newID(), Handle: s.handleOf(b.key, addr, len(data)), Data: data, Sent: int64(term.Sent), Until: int64(term.Until)}
		})
	})
}

// move moves p to or from addr: by one call of inBulk if p is large and the link has a bulk channel, and otherwise by a call of
// asMessage for each chunk.
func (s *session) move(ctx context.Context, p []byte, addr uintptr, inBulk func(context.Context, []byte, uintptr) error, asMessage func([]byte, uintptr) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.channel != nil {
		size := int64(len(p))
		if size >= leastBulk {
			return inBulk(ctx, p, addr)
		}
		if s.window.bytes.Add(size) > mostBytesInFlight {
			s.window.bytes.Add(-size)
			return inBulk(ctx, p, addr)
		}
		defer s.window.bytes.Add(-size)
	}
	select {
	case s.window.places <- struct{}{}:
		defer func() { <-s.window.places }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for chunk := range slices.Chunk(p, chunkSize) {
		if err := asMessage(chunk, addr); err != nil {
			return s.andFreed(err)
		}
		addr += uintptr(len(chunk))
	}
	return nil
}

func (b block) Beside(other transfer.Medium) bool {
	src, far := other.(block)
	return far && src.session.attached.System == b.session.attached.System
}

// CopyFrom has no timeout, since the time is the device's and not the link's: a copy may wait behind others, for stream work, or for
// a slow disk. It ends with ctx, as a local copy does, or with the link.
func (b block) CopyFrom(ctx context.Context, dstAddr uintptr, src transfer.Medium, srcAddr uintptr, size int) error {
	s, from := b.session, src.(block)
	return s.andFreed(s.askToWrite(ctx, untimed, func(term transfer.Term) message {
		return &messages.Copy{
			Id: s.newID(), Dst: s.handleOf(b.key, dstAddr, size), Src: from.session.handleOf(from.key, srcAddr, size),
			SrcConnection: from.session.attached.Connection, Sent: int64(term.Sent), Until: int64(term.Until),
		}
	}))
}

// askToWrite sends a Write or a Copy under a permit, and sends a new one for as long as the answer is Late.
func (s *session) askToWrite(ctx context.Context, limit timing, question func(transfer.Term) message) error {
	permit := s.newPermit()
	giveUp := func(id uint64) {
		time.AfterFunc(permit.revoke(), func() { s.giveUp(id, ctx.Err()) })
	}
	for try := 0; ctx.Err() == nil; try++ {
		answer, err := exchange[message](ctx, s, limit, question(permit.Extend()), giveUp)
		switch answer := answer.(type) {
		case *messages.Done:
			return nil
		case *messages.Late:
			permit.Heard(transfer.Instant(answer.GetClock()))
			if try > 0 && !permit.Lengthen() {
				return s.failure("no write reached the device within %v", s.timeout)
			}
		default:
			err = cmp.Or(err, s.failure("the answer to a write is a %T", answer))
			permit.settle(err)
			return err
		}
	}
	return ctx.Err()
}
