package pool

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// ErrEmpty is what TryNext gives when no committed packet waits.
var ErrEmpty = errors.New("allot: the queue is empty")

// QueueConfig describes a Queue. The fields are those of Config.
type QueueConfig struct {
	_ struct{}
	// Size, Keep and Max are 4096, 5 and 3*Keep if they are 0.
	Size, Keep, Max int
	Alignment       int
	// MaxWaiters bounds the writers that wait, and apart from them the readers.
	MaxWaiters int
	Name       string
}

// QueueStats counts a queue's packets by their state, and the writers and readers that wait.
type QueueStats struct {
	_                                      struct{}
	Writing, Ready, Reading, Idle, Waiters int
}

// Queue is a running actor that passes packets from writers to readers without copying them: Reserve, fill, Commit;
// then Next, read, MarkRead. Its methods are safe for any number of goroutines.
type Queue struct {
	actor   *shell.Actor
	packets *packets
}

// SpawnQueue starts a queue, and blocks and fails as Spawn does.
func SpawnQueue(ctx context.Context, dev *actors.Device, cfg QueueConfig) (*Queue, error) {
	const defaultSize, defaultKeep, surge = 4096, 5, 3
	list := Config{Size: cmp.Or(cfg.Size, defaultSize), Keep: cmp.Or(cfg.Keep, defaultKeep), Alignment: cfg.Alignment, MaxWaiters: cfg.MaxWaiters, Name: cfg.Name}
	list.Max = cmp.Or(cfg.Max, surge*min(max(list.Keep, 0), math.MaxInt/surge))
	q := &Queue{packets: new(packets)}
	var err error
	q.actor, err = spawn(ctx, dev, list, "queue", &q.packets.freeList, q.packets)
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (q *Queue) isZero() bool { return q == nil || q.actor == nil }

// Reserve returns a packet of size bytes, which the caller must Commit or Release. It blocks until one is free, and
// its errors are those of Pool.Request. A size above the queue's is core.ErrTooLarge. With OwnedBy, the packet goes back if
// that actor ends before the Commit.
func (q *Queue) Reserve(ctx context.Context, size int, opts ...actors.AllocOption) (Packet, error) {
	return q.reserve(ctx, size, true, opts)
}

// TryReserve is Reserve that never waits for room: it gives core.ErrOutOfMemory instead.
func (q *Queue) TryReserve(size int, opts ...actors.AllocOption) (Packet, error) {
	return q.reserve(context.Background(), size, false, opts)
}

func (q *Queue) reserve(ctx context.Context, size int, wait bool, opts []actors.AllocOption) (Packet, error) {
	if q.isZero() {
		return Packet{}, errZeroValue
	}
	if err := q.packets.checkSize(size, q.packets.cfg.Size, "the queue's packets hold"); err != nil {
		return Packet{}, err
	}
	if len(opts) == 0 && ctx.Err() == nil {
		if key := q.packets.table.Take(); key != 0 {
			return Packet{calls: &q.packets.calls.writer, key: key, reserved: size}, nil
		}
	}
	r := request.Request{Wait: wait}
	request.Apply(&r.Options, opts)
	ref, err := q.actor.Root().Request(ctx, &r)
	if err != nil {
		return Packet{}, err
	}
	return Packet{calls: &q.packets.calls.writer, key: ref.Key(), reserved: size}, nil
}

// Next returns the oldest committed packet, which the caller must MarkRead. It blocks until there is one, or gives
// ctx's error. A closing queue gives core.ErrClosed only when no reserved or committed packet remains.
//
// Its one option is OwnedBy. If that actor ends before MarkRead, the packet is the next to be read again.
func (q *Queue) Next(ctx context.Context, opts ...actors.AllocOption) (Packet, error) {
	if q.isZero() {
		return Packet{}, errZeroValue
	}
	if ctx.Err() != nil {
		return Packet{}, fmt.Errorf("allot: %v: no packet was taken: %w", q.packets.place(), ctx.Err())
	}
	return q.next(ctx, true, opts)
}

// TryNext is Next that does not block: it gives ErrEmpty instead.
func (q *Queue) TryNext(opts ...actors.AllocOption) (Packet, error) {
	if q.isZero() {
		return Packet{}, errZeroValue
	}
	return q.next(context.Background(), false, opts)
}

func (q *Queue) next(ctx context.Context, wait bool, opts []actors.AllocOption) (Packet, error) {
	var key ledger.Key
	var err error
	switch {
	case len(opts) > 0 || q.actor.Root().Terms().Defaults.Owner != nil:
		key, err = q.nextOwned(ctx, wait, opts)
	case wait:
		key, err = q.actor.Call(ctx, &q.packets.calls.next, 0, 0, nil)
	default:
		key, err = q.actor.Call(ctx, &q.packets.calls.tryNext, 0, 0, nil)
	}
	if err != nil {
		return Packet{}, err
	}
	return Packet{calls: &q.packets.calls.reader, key: key}, nil
}

func (q *Queue) nextOwned(ctx context.Context, wait bool, opts []actors.AllocOption) (ledger.Key, error) {
	var r request.Request
	request.Apply(&r.Options, opts)
	if r.Given&^request.OwnedBy != 0 {
		return 0, fmt.Errorf("%w: %v: the only option of a reader is OwnedBy", core.ErrInvalid, q.packets.place())
	}
	return q.actor.Root().AwaitKey(ctx, func(b *shell.Budget, w *lending.Waiter) {
		if !wait && !q.packets.hasNext() && !q.packets.ended() {
			w.Reply.Answer(0, ErrEmpty)
			return
		}
		b.Complete(&r)
		q.packets.nextFor(w, r.Owner)
	})
}

// Stats sees every call that returned before it, and works after Close too. It fails only if ctx ends.
func (q *Queue) Stats(ctx context.Context) (QueueStats, error) {
	if q.isZero() {
		return QueueStats{}, errZeroValue
	}
	return shell.Ask(ctx, q.actor.Root(), func(*shell.Budget) QueueStats { return q.packets.stats() })
}

// Close refuses new reservations, and blocks until every packet is released or read: what was reserved can still be
// committed, and nothing is dropped. If ctx ends first, it returns an *actors.LeakError that lists the packets, unread
// ones included, and matches ctx's error. Close can be called again.
func (q *Queue) Close(ctx context.Context) error {
	if q.isZero() {
		return errZeroValue
	}
	return q.actor.Root().Close(ctx)
}

// PID is the door for the messages of package messages. To stop or poison it is to Close it.
func (q *Queue) PID() *actor.PID {
	if q.isZero() {
		return nil
	}
	return q.actor.Root().PID()
}
