package main

import (
	"cmp"
	"errors"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/messages"
)

// A worker serves one model. It owns every buffer that it takes, so a crash loses none: the caches are made again from the tokens.
type worker struct {
	*model
	ctx           actor.Context // of the message being received
	conversations map[int]*conversation
	idle          []*conversation // whose cache is on the card, oldest first
	next          []*conversation // the next batch
	running       bool
	batches       int
	awaited       map[uint64]func(answer proto.Message)
}

func newWorker(m *model) *worker {
	return &worker{model: m, conversations: map[int]*conversation{}, awaited: map[uint64]func(proto.Message){}}
}

// must crashes the worker, which its supervisor then restarts.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func (w *worker) Receive(ctx actor.Context) {
	w.ctx = ctx
	switch m := ctx.Message().(type) {
	case *actor.Started:
		ctx.Request(w.share.PID(), &messages.OnPressure{})
		for _, o := range w.inbox {
			w.begin(o)
		}
	case *actor.Restarting:
		w.counts.crashes.Add(1)
		check(errors.Join(w.share.FreeOwnedBy(ctx.Self()), w.host.FreeOwnedBy(ctx.Self())))
	case order:
		w.inbox[m.conversation] = m
		w.begin(m)
	case goodbye:
		w.forget(m.conversation)
	case *messages.Pressure:
		w.swapOut(m.Need)
		ctx.Request(w.share.PID(), &messages.Reclaimed{Id: m.Id})
	case interface {
		proto.Message
		GetId() uint64
	}:
		if then := w.awaited[m.GetId()]; then != nil {
			delete(w.awaited, m.GetId())
			then(m)
		}
	}
}

// await gives the id for a message whose answer goes to then.
func (w *worker) await(then func(proto.Message)) uint64 {
	w.lastID++
	w.awaited[w.lastID] = then
	return w.lastID
}

// awaitMemory is await for a request that waits for room. If that fails all the same, the order does.
func (w *worker) awaitMemory(c *conversation, then func(proto.Message)) uint64 {
	return w.await(func(m proto.Message) {
		if err, failed := m.(error); failed {
			w.reply(c, err)
			w.forget(c.conversation)
		} else {
			then(m)
		}
	})
}

var forever = durationpb.New(-1)

// begin gets an order its memory. A conversation grows its cache while it holds it, so each has a claim.
func (w *worker) begin(o order) {
	c := cmp.Or(w.conversations[o.conversation], new(conversation))
	w.conversations[o.conversation], c.order, c.tokens = c, o, slices.Clone(o.history)
	w.idle = slices.DeleteFunc(w.idle, func(other *conversation) bool { return other == c })
	sizes := []int64{activationsSize}
	if c.claim == nil {
		priority := actors.Priority(0)
		if o.interactive {
			priority = actors.Priority(1)
		}
		c.claim = must(w.share.Claim(mostCache+activationsSize, actors.OwnedBy(w.ctx.Self()), actors.Growable(mostCache), priority))
		sizes = append(sizes, int64(max(len(c.tokens)*entrySize, c.swapped.Size())))
	}
	w.ctx.Request(c.claim.PID(), &messages.AllocAll{Sizes: sizes, Wait: forever, Id: w.awaitMemory(c, func(m proto.Message) {
		granted := m.(*messages.AllocatedAll).Handles
		c.activations = must(c.claim.Buffer(granted[0]))
		if len(granted) > 1 {
			c.cache = must(c.claim.Buffer(granted[1]))
			w.swapIn(c)
		}
		w.advance(c)
	})})
}

// advance ends an order, or grows its cache, or has it join the next batch.
func (w *worker) advance(c *conversation) {
	switch needed := len(c.tokens) * entrySize; {
	case len(c.tokens) == len(c.history)+c.count:
		check(c.activations.Free())
		c.activations, w.idle = actors.Buffer{}, append(w.idle, c)
		w.reply(c, nil)
	case needed > c.cache.Size():
		size := min(needed+7*entrySize, mostCache)
		w.ctx.Request(c.claim.PID(), &messages.Resize{Handle: c.cache.Handle(), Size: int64(size), Wait: forever, Id: w.awaitMemory(c, func(m proto.Message) {
			c.cache = must(c.claim.Buffer(m.(*messages.Allocated).Handle))
			w.advance(c)
		})})
	default:
		w.next = append(w.next, c)
		w.launch()
	}
}

func (w *worker) reply(c *conversation, err error) {
	delete(w.inbox, c.conversation)
	w.ctx.Send(c.client, answer{c.tokens, err})
}

func (w *worker) launch() {
	if w.running || len(w.next) == 0 {
		return
	}
	batch := w.next
	w.next, w.running = nil, true
	for _, c := range batch {
		check(w.step(c, actors.OwnedBy(w.ctx.Self())))
	}
	w.counts.batches.Add(1)
	w.batches++
	if w.batches == w.crashEvery {
		panic("a bug, with work still on the stream")
	}
	must(w.stream.Fence()).PipeTo(w.ctx.Self(), w.await(func(m proto.Message) {
		failure, _ := m.(error)
		for _, c := range batch {
			if err := cmp.Or(failure, c.sample()); err != nil {
				w.reply(c, err)
			} else {
				w.advance(c)
			}
		}
		w.running = false
		w.launch()
	}))
}

func (w *worker) swapOut(need int64) {
	for ; need > 0 && len(w.idle) > 0; w.idle = w.idle[1:] {
		c := w.idle[0]
		need -= int64(c.cache.Size())
		c.swapped = must(w.host.TryAlloc(c.cache.Size(), actors.OwnedBy(w.ctx.Self())))
		check(w.stream.Copy(c.swapped, c.cache))
		w.leaveCard(c)
		w.counts.swaps.Add(1)
	}
}

func (w *worker) swapIn(c *conversation) {
	if c.swapped.Size() > 0 {
		check(errors.Join(w.stream.Copy(c.cache, c.swapped), c.swapped.Free()))
		c.swapped = actors.Buffer{}
	}
}

func (w *worker) leaveCard(c *conversation) {
	free(&c.cache, &c.activations)
	if c.claim != nil {
		w.ctx.Send(c.claim.PID(), &messages.Close{})
		c.claim = nil
	}
}

func (w *worker) forget(id int) {
	if c := w.conversations[id]; c != nil {
		w.leaveCard(c)
		free(&c.swapped)
		delete(w.conversations, id)
		w.idle = slices.DeleteFunc(w.idle, func(other *conversation) bool { return other == c })
	}
}

func free(buffers ...*actors.Buffer) {
	for _, b := range buffers {
		if b.Size() > 0 {
			check(b.Free())
		}
		*b = actors.Buffer{}
	}
}
