// Package actors lends big buffers from outside the Go heap, under a hard limit. When the memory is spent, callers wait for it.
//
// Start with [SpawnDevice], which takes a source of memory from package devices. [Device.Alloc] lends a [Buffer], which you must
// free once, or give to an owner: no finalizer frees it for you. A job that allocates while it holds other buffers takes a
// [Device.Claim], so that jobs cannot deadlock. [Device.Share] gives a tenant a minimum and a maximum. Errors match those of package core.
//
// A device is a Proto.Actor actor that alone owns its allocator. You can call its methods from any goroutine, or send the messages of
// package messages to its PID. Inside an actor's Receive, send messages or use the Try forms, because a blocking Alloc or Close can wait
// on that very actor.
package actors

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// Device is a running device actor, or a share or claim in one. Its methods are safe for any number of goroutines.
// Those of a nil or zero Device give core.ErrInvalid.
type Device shell.Front

func (d *Device) front() *shell.Front { return (*shell.Front)(d) }

// ask puts a question to the device's backend. A nil or zero Device has no backend, which is core.ErrInvalid.
func ask[T any](d *Device, question func(backend.Backend) (T, error)) (answer T, _ error) {
	b, err := d.front().Backend()
	if err != nil {
		return answer, err
	}
	return question(b)
}

// tell is ask for a call that gives only an error.
func (d *Device) tell(order func(backend.Backend) error) error {
	b, err := d.front().Backend()
	if err != nil {
		return err
	}
	return order(b)
}

func (d *Device) request(ctx context.Context, r *request.Request, opts []AllocOption) (Buffer, error) {
	request.Apply(&r.Options, opts)
	ref, err := d.front().Request(ctx, r)
	return Buffer(ref), err
}

// Alloc returns a buffer that the caller must Free, and blocks until there is room. Waiters are served by Priority and
// then oldest first. A request that fits may be held back so that room gathers for an earlier one, while that is working.
// To wait while holding a buffer can deadlock: use AllocAll, or a Claim.
//
// A wait that ctx ends matches both ctx's error and core.ErrOutOfMemory; a ctx that has already ended allocates
// nothing. A size that could never fit is core.ErrTooLarge at once. It can also give core.ErrInvalid, core.ErrClosed
// and core.ErrDevice. Size 0 gives an empty buffer that counts nowhere.
func (d *Device) Alloc(ctx context.Context, size int, opts ...AllocOption) (Buffer, error) {
	return d.request(ctx, &request.Request{Size: size, Wait: true}, opts)
}

// AllocAll is Alloc for several buffers, all or none, which the caller must Free one by one. It waits as one request for
// their sum, and holds nothing meanwhile, so callers that need several at once cannot deadlock. The options apply to each.
// More than 65,536 sizes are core.ErrTooLarge.
func (d *Device) AllocAll(ctx context.Context, sizes []int, opts ...AllocOption) ([]Buffer, error) {
	all, err := ask(d, func(b backend.Backend) (*request.All, error) { return request.NewAll(b.Config().Place, len(sizes)) })
	if err != nil {
		return nil, err
	}
	copy(all.Sizes, sizes)
	answer, err := d.request(ctx, &request.Request{All: all, Wait: true}, opts)
	if err != nil {
		return nil, err
	}
	return handle.Buffers[Buffer](answer.ref(), all), nil
}

// TryAlloc is Alloc that never waits for room: it takes what fits now, or gives core.ErrOutOfMemory.
func (d *Device) TryAlloc(size int, opts ...AllocOption) (Buffer, error) {
	return d.request(context.Background(), &request.Request{Size: size}, opts)
}

// AllocFuture is Alloc that does not block. The caller must call the future's Result or Cancel.
func (d *Device) AllocFuture(ctx context.Context, size int, opts ...AllocOption) *Future {
	r := request.Request{Size: size, Wait: true}
	request.Apply(&r.Options, opts)
	return (*Future)(d.front().RequestFuture(ctx, r))
}

// Lazy returns a buffer with no memory yet, which the caller must Free all the same. The memory comes, as by TryAlloc
// and with its errors, on the first Bytes, Addr or write. Lazy itself does not block, and gives core.ErrInvalid,
// core.ErrTooLarge or core.ErrClosed.
func (d *Device) Lazy(size int, opts ...AllocOption) (Buffer, error) {
	return d.request(context.Background(), &request.Request{Size: size, Lazy: true}, opts)
}

// Buffer gives the typed form of a handle of this device or one of its pools. It is the same handle, so free only one
// of the two. It does not block. A nil handle is core.ErrInvalid, and any other that is not live core.ErrFreed.
func (d *Device) Buffer(h *messages.Handle) (Buffer, error) {
	ref, err := ask(d, func(b backend.Backend) (handle.Ref, error) { return b.Resolve(h) })
	return Buffer(ref), err
}

// BufferAt gives the buffer that starts at addr, for C libraries and other interfaces that free by pointer. It is the handle that the
// request gave, or the one that Give or Resize made of it, so free only one of the two. It knows the buffers of the pools, shares and
// claims inside d, but no queue's packets. Any other address is core.ErrFreed, and on a connection it is core.ErrInvalid.
func (d *Device) BufferAt(addr uintptr) (Buffer, error) {
	ref, err := d.front().BufferAt(addr)
	return Buffer(ref), err
}

// Stats sees every call that returned before it, and works after Close too. It fails only if ctx ends.
func (d *Device) Stats(ctx context.Context) (core.Stats, error) {
	return ask(d, func(b backend.Backend) (core.Stats, error) { return b.Stats(ctx) })
}

// Live lists the handles that are out now, those of the device's pools included. It fails only if ctx ends. The list takes about 500
// bytes of the Go heap for each handle while it is made; package inspect sums them up in far less.
func (d *Device) Live(ctx context.Context) ([]Leak, error) {
	out, err := ask(d, func(b backend.Backend) ([]backend.Holding, error) { return b.Held(ctx, backend.All) })
	return leaksOf(backend.OnlyLive(out)), err
}

// FreeOwnedBy does now what owner's end would: it frees its handles, cancels its waits, closes its claims and ends its
// subscriptions, here and in the pools and queues. Call it in an actor that restarts, since a restart is no end. It does not wait
// for room or for work. A nil owner, or one that OwnedBy refuses, is core.ErrInvalid.
func (d *Device) FreeOwnedBy(owner *actor.PID) error {
	return d.tell(func(b backend.Backend) error { return b.FreeOwnedBy(owner) })
}

// ResetPeak makes the peaks in Stats the current values. It fails only if ctx ends.
func (d *Device) ResetPeak(ctx context.Context) error {
	return d.tell(func(b backend.Backend) error { return b.ResetPeak(ctx) })
}

// Flush gives cached memory back to the system or driver, and blocks until that is done or ctx ends. A failure of the
// driver is core.ErrDevice.
func (d *Device) Flush(ctx context.Context) error {
	return d.tell(func(b backend.Backend) error { return b.Flush(ctx) })
}

// Close refuses new memory, fails waiters with core.ErrClosed, closes the device's pools, and blocks until every
// buffer is freed and every copy has ended. Then it closes the devices.Device and stops the actor. Held buffers keep
// working meanwhile.
//
// If ctx ends with buffers out, or freed and still pinned, it returns a *LeakError that also matches ctx's error. Late
// frees still work, and the last one finishes the shutdown. Close can be called again.
func (d *Device) Close(ctx context.Context) error {
	_ = ctx.Err() // a nil ctx must panic here, before a connection is left half closed
	return d.tell(func(b backend.Backend) error { return b.Close(ctx) })
}

// PID is the door for the messages of package messages. To stop or poison it is to Close it.
func (d *Device) PID() *actor.PID {
	pid, _ := ask(d, func(b backend.Backend) (*actor.PID, error) { return b.PID(), nil }) // nil for the zero Device
	return pid
}

// System gives the actor system that the device is on.
func (d *Device) System() *actor.ActorSystem {
	system, _ := ask(d, func(b backend.Backend) (*actor.ActorSystem, error) { return b.Config().System, nil }) // nil for the zero Device
	return system
}
