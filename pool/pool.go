// Package pool lends a bounded number of buffers of one size, from any device, share or claim. It is for programs that use the same
// size again and again, such as for frames or blocks. A [Pool] lends plain buffers. A [Queue] passes them from writers to readers, as
// packets, without copying them. When all the buffers are out, callers wait.
//
// Each pool and queue is an actor of its own, so to take or return an idle buffer does not involve the device. Closing the device closes them.
package pool

import (
	"context"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// Config describes a Pool.
type Config struct {
	_ struct{}
	// Size is the bytes in each buffer, at least 1.
	Size int
	// Keep is how many buffers are made at Spawn and kept. It may be 0.
	Keep int
	// Max is the ceiling. Buffers above Keep are made on demand, and given back when nobody waits, or an older
	// request waits at the device. 0 means Keep.
	Max int
	// Alignment is as for actors.AlignedTo. 0 means the device's own.
	Alignment int
	// MaxWaiters is how many requests may wait; further ones get core.ErrOutOfMemory at once. 0 means 1<<20.
	MaxWaiters int
	// Name is the id of the actor's PID. If it is empty, one is made up.
	Name string
}

// Stats counts a pool's buffers, and the requests that wait for one.
type Stats struct {
	_                    struct{}
	InUse, Idle, Waiters int
}

// Pool is a running pool actor. Its methods are safe for any number of goroutines.
type Pool struct {
	actor   *shell.Actor
	buffers *buffers
	slices  *Slices
}

// Spawn starts a pool on dev's actor system, which the caller must Close, itself or through dev. It blocks until dev has
// room for all Keep buffers, and holds none meanwhile unless they are more than 65,536.
//
// If ctx ends first, the error is as from dev.Alloc. A bad Config is core.ErrInvalid. A Size or Keep that could never fit is
// core.ErrTooLarge, and so in a claim is such a Max.
func Spawn(ctx context.Context, dev *actors.Device, cfg Config) (*Pool, error) {
	p := &Pool{buffers: new(buffers)}
	p.slices = &Slices{pool: p}
	var err error
	p.actor, err = spawn(ctx, dev, cfg, "pool", &p.buffers.freeList, p.buffers)
	if err != nil {
		return nil, err
	}
	return p, nil
}

var errZeroValue = fmt.Errorf("%w: the Pool or Queue is nil or zero; Spawn and SpawnQueue make them", core.ErrInvalid)

func (p *Pool) isZero() bool { return p == nil || p.actor == nil }

func (p *Pool) request(ctx context.Context, wait bool, opts []actors.AllocOption) (actors.Buffer, error) {
	if p.isZero() {
		return actors.Buffer{}, errZeroValue
	}
	if len(opts) == 0 && ctx.Err() == nil {
		if ref, taken := p.actor.TakeLease(); taken {
			return actors.Buffer(ref), nil
		}
	}
	return p.requestInTurn(ctx, wait, opts)
}

func (p *Pool) requestInTurn(ctx context.Context, wait bool, opts []actors.AllocOption) (actors.Buffer, error) {
	r := request.Request{Wait: wait}
	request.Apply(&r.Options, opts)
	ref, err := p.actor.Root().Request(ctx, &r)
	return actors.Buffer(ref), err
}

// Request returns a buffer that the caller gives back with its Free. It blocks until one is returned or the pool has
// grown, whichever comes first, and orders waiters as a device does. Its errors are those of actors.Device.Alloc. An
// AlignedTo above the pool's Alignment is core.ErrInvalid.
func (p *Pool) Request(ctx context.Context, opts ...actors.AllocOption) (actors.Buffer, error) {
	return p.request(ctx, true, opts)
}

// RequestAll is Request for n buffers, all or none, which the caller frees one by one. It holds none while it waits, so
// callers that need several at once cannot deadlock. More than Max, or than 65,536, are core.ErrTooLarge.
func (p *Pool) RequestAll(ctx context.Context, n int, opts ...actors.AllocOption) ([]actors.Buffer, error) {
	if p.isZero() {
		return nil, errZeroValue
	}
	all, err := request.NewAll(p.buffers.place(), n)
	if err != nil {
		return nil, err
	}
	r := request.Request{All: all, Wait: true}
	request.Apply(&r.Options, opts)
	answer, err := p.actor.Root().Request(ctx, &r)
	if err != nil {
		return nil, err
	}
	return handle.Buffers[actors.Buffer](answer, all), nil
}

// TryRequest is Request that never waits for room. If no buffer is idle and the pool cannot grow by TryAlloc, it gives
// core.ErrOutOfMemory.
func (p *Pool) TryRequest(opts ...actors.AllocOption) (actors.Buffer, error) {
	return p.request(context.Background(), false, opts)
}

// RequestFuture is Request that does not block. The caller must call the future's Result or Cancel.
func (p *Pool) RequestFuture(ctx context.Context, opts ...actors.AllocOption) *actors.Future {
	if p.isZero() {
		return (*actors.Future)(handle.Failed(errZeroValue))
	}
	r := request.Request{Wait: true}
	request.Apply(&r.Options, opts)
	return (*actors.Future)(p.actor.Root().RequestFuture(ctx, r))
}

// Stats sees every call that returned before it, and works after Close too. It fails only if ctx ends.
func (p *Pool) Stats(ctx context.Context) (Stats, error) {
	if p.isZero() {
		return Stats{}, errZeroValue
	}
	return shell.Ask(ctx, p.actor.Root(), func(*shell.Budget) Stats { return p.buffers.stats() })
}

// Close fails waiters and later requests with core.ErrClosed, and blocks until every buffer is back with the device. If
// ctx ends first, it returns an *actors.LeakError that lists the lent ones and matches ctx's error; the last late Free
// then finishes the shutdown. Close can be called again.
func (p *Pool) Close(ctx context.Context) error {
	if p.isZero() {
		return errZeroValue
	}
	return p.actor.Root().Close(ctx)
}

// PID is the door for the messages of package messages. To stop or poison it is to Close it.
func (p *Pool) PID() *actor.PID {
	if p.isZero() {
		return nil
	}
	return p.actor.Root().PID()
}
