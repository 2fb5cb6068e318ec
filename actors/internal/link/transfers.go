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
	if err := s.awaitAbandoned(ctx); err != nil {
		return err
	}
	if s.channel != nil && len(p) >= leastBulk {
		return b.readBulk(ctx, p, addr)
	}
	return s.inChunks(ctx, p, addr, func(chunk []byte, addr uintptr) error {
		data, err := ask[*messages.Data](ctx, s, timed, func(id uint64) answer {
			return &messages.Read{Id: id, Handle: s.handleOf(b.key, addr, len(chunk)), Size: int64(len(chunk))}
		})
		if err == nil && copy(chunk, data.Data) != len(chunk) {
			return s.failure("%d bytes came for %d", len(data.Data), len(chunk))
		}
		return err
	})
}

func (b block) Write(ctx context.Context, p []byte, addr uintptr) error {
	s := b.session
	if err := s.awaitAbandoned(ctx); err != nil {
		return err
	}
	if s.channel != nil && len(p) >= leastBulk {
		return b.writeBulk(ctx, p, addr)
	}
	return s.inChunks(ctx, p, addr, func(chunk []byte, addr uintptr) error {
		_, err := ask[*messages.Done](ctx, s, timed, func(id uint64) answer {
			// The message may still be queued after this call has failed, when the chunk is no longer ours to read.
			return &messages.Write{Id: id, Handle: s.handleOf(b.key, addr, len(chunk)), Data: bytes.Clone(chunk)}
		})
		return err
	})
}

// inChunks calls move with each chunk of p and its address, once the link has room for another chunk in flight.
func (s *session) inChunks(ctx context.Context, p []byte, addr uintptr, move func(chunk []byte, addr uintptr) error) error {
	select {
	case s.window <- struct{}{}:
		defer func() { <-s.window }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for chunk := range slices.Chunk(p, chunkSize) {
		if err := move(chunk, addr); err != nil {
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
	_, err := ask[*messages.Done](ctx, b.session, timed, func(id uint64) answer {
		return &messages.Copy{Id: id, Dst: b.session.handleOf(b.key, dstAddr, size), Src: from.session.handleOf(from.key, srcAddr, size)}
	})
	return b.session.andFreed(err)
}
