package lender

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/messages"
)

// Backend is a device as its users and pools see it: an actor in this process, or the link to one elsewhere.
type Backend interface {
	Heritage() *Heritage
	PID() *actor.PID
	Request(context.Context, *Request) (Ref, error)
	RequestFuture(context.Context, Request) *Future
	Resolve(*messages.Handle) (Ref, error)
	Stats(context.Context) (core.Stats, error)
	Live(context.Context) ([]Holding, error)
	Report(ctx context.Context, detailed bool) (Report, error)
	ResetPeak(context.Context) error
	Flush(context.Context) error
	Close(context.Context) error
	Adopt(child *Lender) error
	// Disown does not wait.
	Disown(child *Lender)
}

// Door is what an actors.Device is made of, so it exports no field. Other packages of allot convert to it.
type Door struct {
	backend Backend
	local   *Lender // nil for a device elsewhere
	// One pool at a time may hold some of its buffers while it waits for the rest, or two could wait for each other.
	stocking chan struct{}
}

// NewDoor wraps a backend, and its Lender if it has one.
func NewDoor(backend Backend, local *Lender) *Door {
	return &Door{backend, local, make(chan struct{}, 1)}
}

// Request is the backend's, without a copy of the request where it is local.
func (d *Door) Request(ctx context.Context, request *Request) (Ref, error) {
	if d.local != nil {
		return d.local.Request(ctx, request)
	}
	far := *request
	return d.backend.Request(ctx, &far)
}

// Backend gives what is behind the door.
func (d *Door) Backend() Backend { return d.backend }

// Stocking is a semaphore for a pool that waits for its first buffers.
func (d *Door) Stocking() chan struct{} { return d.stocking }
