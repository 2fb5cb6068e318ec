package link

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/messages"
)

// Link is the backend.Backend of what was connected to, or of a share or claim that was made through the connection.
type Link struct {
	*session
	parent *Link  // nil for what was connected to
	budget uint64 // the serial of the share or claim; 0 for what was connected to
	pid    *actor.PID
	kind   string
	terms  backend.Terms
	last   atomic.Pointer[messages.DeviceStats] // the newest figures from the device, which Stats gives after Close

	// The session's lock guards these.
	closing  bool
	children backend.Children // the pools on it, or inside it
}

// Config implements backend.Backend.
func (l *Link) Config() *backend.DeviceConfig { return &l.config }

// PID implements backend.Backend.
func (l *Link) PID() *actor.PID { return l.pid }

// Terms implements backend.Backend.
func (l *Link) Terms() *backend.Terms { return &l.terms }

// BudgetName implements backend.Backend.
func (l *Link) BudgetName() string {
	if l.kind == "device" {
		return ""
	}
	return l.pid.Id
}

func (l *Link) refusal() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.refusalLocked()
}

func (l *Link) refusalLocked() error {
	for outer := l; outer != nil; outer = outer.parent {
		if outer.closing {
			return fmt.Errorf("%w: %v: the connection to %s lends nothing more", core.ErrClosed, l.place(), outer.pid.Id)
		}
	}
	return l.lostBy()
}

// Resolve implements backend.Backend.
func (l *Link) Resolve(h *messages.Handle) (handle.Ref, error) {
	if pool := shell.IssuerOf(h); pool != nil && slices.Contains(l.listChildren(), backend.Child(pool.Root())) {
		return pool.Root().Resolve(h)
	}
	if _, err := l.check(context.Background(), h, l.budget); err != nil {
		return handle.Ref{}, err
	}
	return handle.FromMessage(l.id, h), nil
}

// ResetPeak implements backend.Backend.
func (l *Link) ResetPeak(ctx context.Context) error {
	_, err := ask[*messages.Done](ctx, l.session, untimed, &messages.ResetPeak{Id: l.newID(), Budget: l.budget})
	return err
}

// Flush implements backend.Backend.
func (l *Link) Flush(ctx context.Context) error {
	_, err := ask[*messages.Done](ctx, l.session, untimed, &messages.Flush{Id: l.newID()})
	return err
}

func (l *Link) listChildren() []backend.Child {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.children.List()
}

// AddChild implements backend.Backend.
func (l *Link) AddChild(pool backend.Child) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := l.refusalLocked()
	if err == nil {
		for outer := l; outer != nil; outer = outer.parent {
			outer.children.Add(pool)
		}
	}
	return err
}

// RemoveChild implements backend.Backend.
func (l *Link) RemoveChild(pool backend.Child) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for outer := l; outer != nil; outer = outer.parent {
		outer.children.Remove(pool)
	}
}

// FreeOwnedBy implements backend.Backend.
func (l *Link) FreeOwnedBy(owner *actor.PID) error {
	if err := l.checkOwner(owner); err != nil {
		return err
	}
	question := &messages.FreeOwnedBy{Id: l.newID(), Owner: l.remotePID(owner), Budget: l.budget}
	_, err := ask[*messages.Done](context.Background(), l.session, timed, question)
	return cmp.Or(unlessGone(err), backend.FreeOwnedBy(owner, l.listChildren()))
}
