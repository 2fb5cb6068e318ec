package link

import (
	"context"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// An issuer sends the calls on a handle to the device. It takes keys as the device knows them; a forwarder first follows any detour.
type issuer struct{ *session }

// Identity implements handle.Issuer.
func (s issuer) Identity() (string, uint64) { return s.attached.Issuer, s.attached.Incarnation }

func (s *session) handleOf(key ledger.Key, offset uintptr, size int) *messages.Handle {
	return &messages.Handle{Issuer: s.attached.Issuer, Incarnation: s.attached.Incarnation, Key: uint64(key), Offset: int64(offset), Size: int64(size)}
}

// aboutHandle asks with the link's timeout.
func aboutHandle[T message](s *session, question message) (T, error) {
	a, err := ask[T](context.Background(), s, timed, question)
	return a, s.andFreed(err)
}

// andFreed adds to the error of a lost link what that means for its handles.
func (s *session) andFreed(err error) error {
	if err != nil && s.isLost() {
		return fmt.Errorf("%w; so the handle is stale (%w)", err, core.ErrFreed)
	}
	return err
}

// Free implements handle.Issuer.
func (s issuer) Free(key ledger.Key) error {
	_, err := aboutHandle[*messages.Done](s.session, &messages.Free{Id: s.newID(), Handle: s.handleOf(key, 0, 0)})
	return err
}

// Discard implements handle.Issuer.
func (s issuer) Discard(key ledger.Key) {
	s.pools.gaveBack(key)
	s.tell(&messages.Free{Handle: s.handleOf(key, 0, 0)})
}

// Retain implements handle.Issuer.
func (s issuer) Retain(key ledger.Key) (ledger.Key, error) {
	question := &messages.Retain{Id: s.newID(), Handle: s.handleOf(key, 0, 0), Connection: s.attached.Connection}
	grant, err := aboutHandle[*messages.Allocated](s.session, question)
	return ledger.Key(grant.GetHandle().GetKey()), err
}

// Give implements handle.Issuer.
func (s issuer) Give(key ledger.Key, owner *actor.PID) (ledger.Key, error) {
	if err := s.checkOwner(owner); err != nil {
		return 0, err
	}
	question := &messages.Give{Id: s.newID(), Handle: s.handleOf(key, 0, 0), Owner: s.remotePID(owner), Connection: s.attached.Connection}
	grant, err := aboutHandle[*messages.Allocated](s.session, question)
	return ledger.Key(grant.GetHandle().GetKey()), err
}

func (s *session) check(ctx context.Context, h *messages.Handle, budget uint64) (hasMemory bool, err error) {
	checked, err := ask[*messages.Checked](ctx, s, timed, &messages.Check{Id: s.newID(), Handle: h, Budget: budget})
	return checked.GetHasMemory(), s.andFreed(err)
}

// open pins nothing without a mapping: the device checks the handle, and pins it, for each chunk.
func (s issuer) open(ctx context.Context, ref handle.Ref, access handle.Access) (pin handle.Pin, _ error) {
	if s.mapping != nil && access != handle.ToCheck {
		return s.openMapped(ctx, ref, access)
	}
	if access == handle.ToCheck {
		if hasMemory, err := s.check(ctx, ref.Handle(), 0); !hasMemory {
			return pin, err
		}
	}
	pin.Region = transfer.Region{Medium: block{s.session, ref.Key()}, Addr: uintptr(ref.Offset()), Size: ref.Size()}
	return pin, nil
}
