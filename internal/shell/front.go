// This file is what an actors.Device is made of, so that allot's other packages can reach the backend behind one.
package shell

import (
	"context"

	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/request"
)

// Front exports no field, because actors.Device is defined as it.
type Front struct {
	backend  backend.Backend
	local    *Scope            // nil for a device on another node
	defaults *request.Defaults // nil if there are none
}

// NewFront wraps a backend, with the options that its requests begin with.
func NewFront(b backend.Backend, defaults request.Defaults) *Front {
	d := &Front{backend: b}
	if local, ok := b.(interface{ Local() *Scope }); ok {
		d.local = local.Local()
	}
	defaults.Alignment = max(defaults.Alignment, 1)
	if defaults != (request.Defaults{Alignment: 1}) {
		d.defaults = new(defaults)
	}
	return d
}

// Defaults gives the options that its requests begin with, or nil.
func (d *Front) Defaults() *request.Defaults { return d.defaults }

// Request is the backend's. Where that is local, the request stays on the caller's stack.
func (d *Front) Request(ctx context.Context, r *request.Request) (handle.Ref, error) {
	if d.local != nil {
		return d.local.Request(ctx, r)
	}
	onHeap := *r
	return d.backend.Request(ctx, &onHeap)
}

// Backend gives the device's actor, or the link to it.
func (d *Front) Backend() backend.Backend { return d.backend }
