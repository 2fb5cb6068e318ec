package tests

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

// A holding is a buffer that is filled with one word, which no other has.
type holding struct {
	actors.Buffer
	word uint64
}

type worker struct {
	*world
	random  *rand.Rand
	pid     *actor.PID
	answers inbox
	lastID  uint64
	held    []holding
	count   int64
}

// ok counts a call, and fails the test on an error that nothing in the round explains.
func (w *worker) ok(err error, expected ...error) bool {
	w.count++
	if err != nil && w.flaky.Load() {
		expected = append(expected, core.ErrDevice)
	}
	if err != nil && !slices.ContainsFunc(expected, func(e error) bool { return errors.Is(err, e) }) {
		w.t.Errorf("seed %d: %v\n%s", w.seed, err, debug.Stack())
	}
	return err == nil
}

var refusals = []error{core.ErrOutOfMemory, core.ErrClosed, context.Canceled, context.DeadlineExceeded}

func (w *worker) run(steps int, closer bool) {
	closeAt := steps/2 + w.random.IntN(4*steps)
	for step := range steps {
		if closer && step == closeAt {
			all := []*actor.PID{w.dev.PID(), w.host.PID(), w.pool.PID(), w.queue.PID()}
			if process, running := w.dev.System().ProcessRegistry.Get(all[w.random.IntN(len(all))]); running {
				process.SendUserMessage(nil, &messages.Close{})
			}
		}
		switch n := w.random.IntN(100); {
		case len(w.held) > 4 || n < 30 && len(w.held) > 0:
			w.release()
		case n < 52:
			w.keep(w.acquire())
		case n < 58:
			w.keep(w.acquireWithOptions())
		case n < 61 && len(w.held) > 0:
			w.resize()
		case n < 63:
			w.writeLate()
		case n < 65:
			w.useBudgets()
		case n < 75 && len(w.held) > 0:
			w.copy()
		case n < 80 && len(w.held) > 0:
			w.rehandle()
		case n < 82:
			w.dieOwning()
		case n < 83:
			w.ok(w.dev.Flush(Background))
		case n < 84 && w.random.IntN(20) == 0:
			runtime.GC() // which drops the hints to leases
		case n < 90:
			w.passPacketByMessages()
		default:
			w.passPacket()
		}
	}
	for len(w.held) > 0 {
		w.release()
	}
	w.calls.Add(w.count)
}

func (w *worker) send(to string, request Answer) {
	w.doors[to].SendUserMessage(nil, &actor.MessageEnvelope{Message: request, Sender: w.pid})
}

func (w *worker) nextID() uint64 { w.lastID++; return w.lastID }

func (w *worker) answer() (Answer, error) {
	a := Receive(w.t, w.answers)
	assert.Equal(w.t, w.lastID, a.GetId(), "seed %d: an answer is lost or doubled", w.seed)
	if failed, ok := a.(*messages.Failed); ok {
		return nil, failed
	}
	return a, nil
}

func (w *worker) acquire() (actors.Buffer, error) {
	size, wait := w.smallSize(), time.Duration(w.random.IntN(500))*time.Microsecond
	if w.random.IntN(200) == 0 {
		size = 8 * w.random.IntN(MiB/8)
	}
	ctx, cancel := context.WithTimeout(Background, wait)
	defer cancel()
	switch w.random.IntN(10) {
	case 0:
		return w.dev.Alloc(ctx, size, actors.AlignedTo(1<<w.random.IntN(13)))
	case 1:
		return w.dev.TryAlloc(size, actors.Zeroed(), actors.Tagged("zeroed"))
	case 2:
		return w.dev.Lazy(size)
	case 3:
		return w.host.TryAlloc(size)
	case 4:
		return w.pool.Request(ctx)
	case 5:
		return w.pool.TryRequest()
	case 6:
		return w.collectOrCancel(w.dev.AllocFuture(ctx, size))
	case 7:
		return w.collectOrCancel(w.pool.RequestFuture(ctx, actors.Zeroed()))
	case 8:
		return w.acquireByMessage(w.dev.PID(), &messages.Alloc{Id: w.nextID(), Size: int64(size), Wait: durationpb.New(wait), Zeroed: size%16 == 0})
	}
	return w.acquireByMessage(w.pool.PID(), &messages.Request{Id: w.nextID(), Wait: durationpb.New(wait)})
}

func (w *worker) collectOrCancel(f *actors.Future) (actors.Buffer, error) {
	if w.random.IntN(2) == 0 {
		go f.Cancel()
		runtime.Gosched()
	}
	return f.Result()
}

func (w *worker) acquireByMessage(to *actor.PID, request Answer) (actors.Buffer, error) {
	if w.send(to.Id, request); w.random.IntN(3) == 0 {
		w.send(to.Id, &messages.Cancel{Id: request.GetId()})
	}
	a, err := w.answer()
	if err != nil {
		return actors.Buffer{}, err
	}
	if h := a.(*messages.Allocated).Handle; h.Size > 0 {
		return w.dev.Buffer(h)
	}
	return actors.Buffer{}, core.ErrOutOfMemory
}

func (h holding) pattern() []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, h.word), h.Size()/8)
}

func (w *worker) keep(b actors.Buffer, err error) {
	if !w.ok(err, refusals...) {
		return
	}
	h := holding{b, w.random.Uint64()}
	if b.Size() > 0 && w.ok(ErrorOf(b.WriteAt(h.pattern(), 0)), refusals...) { // a lazy one may be refused now
		w.held = append(w.held, h)
	} else {
		w.ok(b.Free())
	}
}

func (w *worker) take() holding {
	i := w.random.IntN(len(w.held))
	h := w.held[i]
	w.held = slices.Delete(w.held, i, i+1)
	return h
}

func (w *worker) release() {
	h := w.take()
	got, byMessage := make([]byte, h.Size()), w.random.IntN(5) == 0
	var err error
	if byMessage {
		w.send(h.Handle().Issuer, &messages.Read{Id: w.nextID(), Handle: h.Handle(), Size: int64(h.Size())})
		var a Answer
		if a, err = w.answer(); err == nil {
			got = a.(*messages.Data).Data
		}
	} else {
		_, err = h.ReadAt(got, 0)
	}
	if w.ok(err) && !bytes.Equal(got, h.pattern()) {
		w.t.Errorf("seed %d: a buffer of %d bytes on %v was overwritten", w.seed, h.Size(), h.Place())
	}
	if byMessage {
		w.send(h.Handle().Issuer, &messages.Free{Id: w.nextID(), Handle: h.Handle()})
		w.ok(ErrorOf(w.answer()))
	} else {
		w.ok(h.Free())
	}
	w.count++
	if err := h.Free(); !errors.Is(err, core.ErrFreed) {
		w.t.Errorf("seed %d: a second Free gave %v", w.seed, err)
	}
}

// copy moves a pattern to a new buffer, and frees the old one as early as it may.
func (w *worker) copy() {
	src := w.take()
	dst, err := []*actors.Device{w.dev, w.host}[w.random.IntN(2)].TryAlloc(src.Size())
	if !w.ok(err, refusals...) {
		w.held = append(w.held, src)
		return
	}
	wait := func() error { return nil }
	switch how := w.random.IntN(8); {
	case how == 0 && w.stream != nil:
		var fence *actors.Fence
		if err = w.stream.Copy(dst, src.Buffer); err == nil {
			fence, err = w.stream.Fence()
		}
		wait = func() error { <-fence.Done(); return fence.Err() }
	case how < 3:
		w.send(dst.Handle().Issuer, &messages.Copy{Id: w.nextID(), Dst: dst.Handle(), Src: src.Handle()})
		wait = func() error { return ErrorOf(w.answer()) }
	default:
		err = actors.Copy(Background, dst, src.Buffer)
	}
	if w.ok(src.Free()); w.ok(err, core.ErrClosed) && w.ok(wait()) {
		w.held = append(w.held, holding{dst, src.word})
	} else {
		w.ok(dst.Free())
	}
}

func (w *worker) rehandle() {
	h := w.take()
	second, err := h.Retain()
	w.ok(err)
	w.ok(h.Free())
	h.Buffer, err = second.Give(nil)
	w.ok(err)
	w.held = append(w.held, h)
}

func (w *worker) dieOwning() {
	root := w.dev.System().Root
	owner := root.Spawn(actor.PropsFromFunc(func(actor.Context) {}))
	b, err := w.pool.TryRequest(actors.OwnedBy(owner))
	f := w.dev.AllocFuture(Background, w.random.IntN(MiB), actors.OwnedBy(owner))
	if root.Stop(owner); w.ok(err, refusals...) && w.random.IntN(2) == 0 {
		w.ok(b.Free(), core.ErrFreed)
	}
	w.ok(ErrorOf(f.Result()), refusals...)
}

func (w *worker) passPacket() {
	if p, err := w.queue.TryReserve(64); w.ok(err, refusals...) {
		n := 1 + w.random.IntN(64)
		copy(Must(p.Bytes()).In(w.t), bytes.Repeat([]byte{byte(n)}, n))
		if n%8 > 0 {
			w.ok(p.Commit(n))
		}
		w.ok(p.Release())
	}
	if p, err := w.queue.TryNext(); w.ok(err, pool.ErrEmpty, core.ErrClosed) {
		w.checkPacket(Must(p.Bytes()).In(w.t))
		w.ok(p.MarkRead())
	}
}
