package tests

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

func (w *worker) briefly() (context.Context, context.CancelFunc) {
	return context.WithTimeout(Background, time.Duration(w.random.IntN(500))*time.Microsecond)
}

func (w *worker) smallSize() int { return 8 * (1 + w.random.IntN(1<<w.random.IntN(12))) }

func (w *worker) acquireWithOptions() (actors.Buffer, error) {
	ctx, cancel := w.briefly()
	defer cancel()
	size, dev := w.smallSize(), cmp.Or(w.share, w.dev)
	switch how := w.random.IntN(5); {
	case how == 0:
		return w.adopt(size)
	case how == 1:
		return dev.Alloc(ctx, size, actors.Growable(32*KiB), actors.Priority(w.random.IntN(3)))
	case how == 2 && w.stream != nil:
		return dev.Alloc(ctx, size, actors.OnStream(w.stream))
	}
	both, err := dev.AllocAll(ctx, []int{size, w.smallSize()})
	if err != nil {
		return actors.Buffer{}, err
	}
	w.keep(both[1], nil)
	return both[0], nil
}

// adopt's release overwrites the bytes, so that a reader notices if it comes early.
func (w *worker) adopt(size int) (actors.Buffer, error) {
	p := make([]byte, size)
	b, err := w.host.Adopt(p, func() {
		clear(p)
		w.adopted.Add(-1)
	})
	if err == nil {
		w.adopted.Add(1)
	}
	return b, err
}

func (w *worker) resize() {
	ctx, cancel := w.briefly()
	defer cancel()
	h := w.take()
	before, size := h.pattern(), w.smallSize()
	var err error
	h.Buffer, err = h.Resize(ctx, size)
	if !w.ok(err, append([]error{core.ErrInvalid, core.ErrTooLarge}, refusals...)...) { // a pool's or an adopted buffer is invalid
		w.held = append(w.held, h)
		return
	}
	kept := make([]byte, min(len(before), size))
	if w.ok(ErrorOf(h.ReadAt(kept, 0))) && !bytes.HasPrefix(before, kept) {
		w.t.Errorf("seed %d: a Resize from %d to %d bytes lost some", w.seed, len(before), size)
	}
	w.keep(h.Buffer, nil)
}

// writeLate frees a buffer while a write to it is queued. That must not reach the memory's next holder.
func (w *worker) writeLate() {
	if w.stream == nil || len(w.held) == 0 {
		return
	}
	src := w.held[0]
	if dst, err := w.dev.TryAlloc(src.Size(), actors.OnStream(w.stream)); w.ok(err, refusals...) {
		w.ok(w.stream.Copy(dst, src.Buffer), core.ErrClosed)
		w.ok(dst.Free())
		w.held = w.held[1:]
		w.ok(src.Free())
	}
}

func (w *worker) useBudgets() {
	if w.share == nil {
		return
	}
	ctx, cancel := w.briefly()
	defer cancel()
	switch w.random.IntN(8) {
	case 0: // a later call, or an open claim, can make it invalid
		w.ok(w.share.SetLimit(ctx, int64(256*KiB<<w.random.IntN(3))), append([]error{core.ErrInvalid}, refusals...)...)
	case 1, 2:
		w.fillCache()
	default:
		w.runJob(ctx, []*actors.Device{w.dev, w.share}[w.random.IntN(2)])
	}
}

func (w *worker) runJob(ctx context.Context, parent *actors.Device) {
	const parts, largest = 4, 16 * KiB
	claim, err := parent.Claim(2 * parts * largest) // a move counts both sizes
	if !w.ok(err, refusals...) {
		return
	}
	outside := w.held
	w.held = nil
	for range parts {
		w.keep(claim.Alloc(ctx, w.smallSize()))
		if len(w.held) > 0 && w.random.IntN(3) == 0 {
			w.resize()
		}
	}
	for len(w.held) > 0 {
		w.release()
	}
	w.held = outside
	w.ok(claim.Close(Background))
}

func (w *worker) fillCache() {
	before := len(w.held)
	w.keep(w.dev.TryAlloc(8*w.random.IntN(16*KiB), actors.IfSpare()))
	if len(w.held) == before {
		return
	}
	select {
	case w.cache <- w.held[before]:
		w.held = w.held[:before]
	default:
	}
}

func (w *world) evict(need int64) {
	for need > 0 {
		select {
		case h := <-w.cache:
			need -= int64(h.Size())
			got := make([]byte, h.Size())
			if _, err := h.ReadAt(got, 0); err == nil && !bytes.Equal(got, h.pattern()) {
				w.t.Errorf("seed %d: a cached buffer was overwritten", w.seed)
			}
			if err := h.Free(); !w.flaky.Load() {
				assert.NoError(w.t, err, "seed %d", w.seed)
			}
		default:
			return
		}
	}
}

// ask gives nil for an error that is expected.
func (w *worker) ask(to *actor.PID, request Answer, expected ...error) Answer {
	w.send(to.Id, request)
	a, err := w.answer()
	w.ok(err, expected...)
	return a
}

func (w *worker) passPacketByMessages() {
	queue, wait := w.queue.PID(), durationpb.New(time.Duration(w.random.IntN(200))*time.Microsecond)
	if grant, ok := w.ask(queue, &messages.Reserve{Id: w.nextID(), Wait: wait}, refusals...).(*messages.Allocated); ok {
		n := 1 + w.random.IntN(64)
		w.ask(queue, &messages.Write{Id: w.nextID(), Handle: grant.Handle, Data: bytes.Repeat([]byte{byte(n)}, n)})
		w.ask(queue, &messages.Commit{Id: w.nextID(), Handle: grant.Handle, Size: int64(n)})
	}
	// Each reader in turn may put a packet back, so this takes two to keep the queue from filling.
	for range 2 {
		grant, ok := w.ask(queue, &messages.Next{Id: w.nextID(), Wait: wait}, refusals...).(*messages.Allocated)
		if !ok {
			return
		}
		data, _ := w.ask(queue, &messages.Read{Id: w.nextID(), Handle: grant.Handle, Size: grant.Handle.Size}).(*messages.Data)
		w.checkPacket(data.GetData())
		if w.random.IntN(4) == 0 {
			w.ask(queue, &messages.Free{Id: w.nextID(), Handle: grant.Handle})
		} else {
			w.ask(queue, &messages.MarkRead{Id: w.nextID(), Handle: grant.Handle})
		}
	}
}

// Each byte of a packet is its length.
func (w *worker) checkPacket(got []byte) {
	if len(got) == 0 || bytes.Count(got, []byte{byte(len(got))}) != len(got) {
		w.t.Errorf("seed %d: a packet was overwritten: %v", w.seed, got)
	}
}
