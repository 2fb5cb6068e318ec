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
	backend  backend.Backend
	local    *shell.Scope      // nil for a device on another node
	defaults *request.Defaults // nil if there are none
}

// New wraps a backend, with the options that its requests begin with.
func New(b backend.Backend, defaults request.Defaults) *Device {
	d := &Device{backend: b}
	if local, ok := b.(interface{ Local() *shell.Scope }); ok {
		d.local = local.Local()
	}
	defaults.Alignment = max(defaults.Alignment, 1)
	if defaults != (request.Defaults{Alignment: 1}) {
		d.defaults = new(defaults)
	}
	return d
}

// Defaults gives the options that its requests begin with, or nil.
func (d *Device) Defaults() *request.Defaults { return d.defaults }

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
