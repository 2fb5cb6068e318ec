// Package front is what an actors.Device is made of, so that allot's other packages can reach the backend behind one.
package front

import (
	"context"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// Device exports no field, because actors.Device is defined as it.
type Device struct {
	backend backend.Backend
	local   *shell.Actor // nil for a device on another node
}

// New wraps a backend, and its actor if that is in this process.
func New(b backend.Backend, local *shell.Actor) *Device {
	return &Device{b, local}
}

// Request is the backend's. Where that is local, the request stays on the caller's stack.
func (d *Device) Request(ctx context.Context, r *request.Request) (handle.Ref, error) {
	if d.local != nil {
		return d.local.Request(ctx, r)
	}
	onHeap := *r
	return d.backend.Request(ctx, &onHeap)
}

// Backend gives the device's actor, or the link to it.
func (d *Device) Backend() backend.Backend { return d.backend }
