package link

import (
	"context"
	"sync"

	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// A transfer goes in chunks that fit a core's cache. All of a link's transfers share one window, which bounds the memory
// on both sides.
const chunkSize, windowChunks = 256 << 10, 32

var chunks = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// A block is a transfer.Far.
type block struct {
	session *session
	key     ledger.Key
}

func (b block) ReadAt(p []byte, addr uintptr) error  { return b.Read(context.Background(), p, addr) }
func (b block) WriteAt(p []byte, addr uintptr) error { return b.Write(context.Background(), p, addr) }

func (b block) Read(ctx context.Context, p []byte, addr uintptr) error {
	if err := b.session.awaitAbandoned(ctx); err != nil {
		return err
	}
	if b.session.channel != nil && len(p) >= leastBulk {
		return b.readBulk(ctx, p, addr)
	}
	return b.inChunks(ctx, len(p), func(offset, size int) (func(uint64) answer, func(outcome) error) {
		request := func(id uint64) answer {
			return &messages.Read{Id: id, Handle: b.session.handleOf(b.key, addr+uintptr(offset), size), Size: int64(size)}
		}
		return request, func(o outcome) error {
			data, err := as[*messages.Data](b.session, o)
			if err == nil && copy(p[offset:][:size], data.Data) != size {
				return b.session.failure("%d bytes came for %d", len(data.Data), size)
			}
			return err
		}
	})
}

func (b block) Write(ctx context.Context, p []byte, addr uintptr) error {
	if err := b.session.awaitAbandoned(ctx); err != nil {
		return err
	}
	if b.session.channel != nil && len(p) >= leastBulk {
		return b.writeBulk(ctx, p, addr)
	}
	return b.inChunks(ctx, len(p), func(offset, size int) (func(uint64) answer, func(outcome) error) {
		// A message may still be queued after its call has failed, when p is no longer ours to read.
		chunk := chunks.Get().(*[chunkSize]byte)
		copy(chunk[:size], p[offset:])
		request := func(id uint64) answer {
			return &messages.Write{Id: id, Handle: b.session.handleOf(b.key, addr+uintptr(offset), size), Data: chunk[:size]}
		}
		return request, func(o outcome) error {
			if o.err == nil {
				chunks.Put(chunk)
			}
			return o.err
		}
	})
}

// inChunks sends a request for each chunk as the window allows, and returns when every one that it sent has ended, or was
// given up with ctx.
func (b block) inChunks(ctx context.Context, size int, chunk func(offset, size int) (request func(uint64) answer, use func(outcome) error)) error {
	s := b.session
	var inFlight sync.WaitGroup
	failed := make(chan error, 1)
	var ids []uint64
	for offset := 0; offset < size && len(failed) == 0 && s.takePlace(ctx); offset += chunkSize {
		request, use := chunk(offset, min(chunkSize, size-offset))
		inFlight.Add(1)
		id := s.postTimed(request, func(a answer, err error) {
			if err := use(outcome{a, err}); err != nil {
				select {
				case failed <- err:
				default:
				}
			}
			<-s.window
			inFlight.Done()
		})
		ids = append(ids, id)
	}
	defer context.AfterFunc(ctx, func() {
		for _, id := range ids {
			s.giveUp(id, ctx.Err())
		}
	})()
	inFlight.Wait()
	close(failed)
	if err := <-failed; err != nil || len(ids)*chunkSize >= size {
		return s.andFreed(err)
	}
	return ctx.Err()
}

// takePlace waits for one in the window, and reports false if ctx ends first.
func (s *session) takePlace(ctx context.Context) bool {
	select {
	case s.window <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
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
