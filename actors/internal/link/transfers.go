package link

import (
	"bytes"
	"context"
	"slices"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// A small transfer, and any within one actor system, goes as messages of up to chunkSize bytes, one after the other. A link has
// few of those in flight at once, which bounds the Go heap that they take on both sides.
const chunkSize, mostChunksInFlight = 256 << 10, 32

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
		// The message may still be queued after this call has failed, when the chunk is no longer ours to read.
		question := &messages.Write{Id: s.newID(), Handle: s.handleOf(b.key, addr, len(chunk)), Data: bytes.Clone(chunk)}
		_, err := ask[*messages.Done](ctx, s, timed, question)
		return err
	})
}

// move moves p to or from addr: by one call of inBulk if p is large and the link has a bulk channel, and otherwise by a call of
// asMessage for each chunk.
func (s *session) move(ctx context.Context, p []byte, addr uintptr, inBulk func(context.Context, []byte, uintptr) error, asMessage func([]byte, uintptr) error) error {
	if err := s.awaitAbandoned(ctx); err != nil {
		return err
	}
	if s.channel != nil && len(p) >= leastBulk {
		return inBulk(ctx, p, addr)
	}
	select {
	case s.window <- struct{}{}:
		defer func() { <-s.window }()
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

func (b block) CopyFrom(ctx context.Context, dstAddr uintptr, src transfer.Medium, srcAddr uintptr, size int) error {
	if err := b.session.awaitAbandoned(ctx); err != nil {
		return err
	}
	from := src.(block)
	question := &messages.Copy{Id: b.session.newID(), Dst: b.session.handleOf(b.key, dstAddr, size), Src: from.session.handleOf(from.key, srcAddr, size)}
	question.SrcConnection = from.session.attached.Connection
	_, err := ask[*messages.Done](ctx, b.session, timed, question)
	return b.session.andFreed(err)
}
