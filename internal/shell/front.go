package shell

import (
	"context"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/request"
)

// Front is what an actors.Device is made of, so that allot's other packages can reach the backend behind one. It exports no field,
// because actors.Device is defined as it.
type Front struct {
	backend backend.Backend
	local   *Scope // nil for a device on another node
}

// NewFront wraps a backend.
func NewFront(b backend.Backend) *Front { return &Front{backend: b, local: scopeOf(b)} }

// scopeOf gives the scope behind a backend, or nil unless that is a device, share or claim of this process.
func scopeOf(b backend.Backend) *Scope {
	if local, ok := b.(interface{ Local() *Scope }); ok {
		return local.Local()
	}
	return nil
}

// Backend gives the device's actor, or the link to it. A Front that is nil or zero has neither, which is core.ErrInvalid.
func (d *Front) Backend() (backend.Backend, error) {
	if d == nil || d.backend == nil {
		return nil, fmt.Errorf("%w: the Device is nil or zero; SpawnDevice and Connect make one", core.ErrInvalid)
	}
	return d.backend, nil
}

// Request is the backend's. Where that is local, the request stays on the caller's stack.
func (d *Front) Request(ctx context.Context, r *request.Request) (handle.Ref, error) {
	if d != nil && d.local != nil {
		return d.local.Request(ctx, r)
	}
	return d.RequestFuture(ctx, *r).Result()
}

// RequestFuture is the backend's.
func (d *Front) RequestFuture(ctx context.Context, r request.Request) *handle.Future {
	b, err := d.Backend()
	if err != nil {
		return handle.Failed(err)
	}
	return b.RequestFuture(ctx, r)
}

// CanMakeRoom reports whether the device has IfSpare buffers that it can ask for. It is false for a connection.
func (d *Front) CanMakeRoom(ctx context.Context) bool {
	if d.local == nil {
		return false
	}
	can, _ := Ask(ctx, d.local, func(b *Budget) bool { return b.State.Books.Queue.Yielding() > 0 })
	return can
}

// IsShort reports whether a request or a lower limit waits for room anywhere on the device. Through a connection, it sees only
// the requests that wait in this budget.
func (d *Front) IsShort(ctx context.Context) bool {
	if d.local == nil {
		stats, _ := d.backend.Stats(ctx) // a link that fails has no waiters
		return stats.Waiters > 0
	}
	short, _ := Ask(ctx, d.local, func(b *Budget) bool { return b.State.Books.Queue.IsShort() })
	return short
}
