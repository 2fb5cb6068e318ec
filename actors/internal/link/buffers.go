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

// An issuer is a session as a handle.Issuer.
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

// Resize implements handle.Issuer. Even after ctx has ended it waits for the answer, which alone says which handle is live.
func (s issuer) Resize(ctx context.Context, ref handle.Ref, terms handle.Resizing) (handle.Ref, error) {
	question := &messages.Resize{Id: s.newID(), Handle: ref.Handle(), Size: int64(terms.Size), Wait: waitOf(terms.Wait), Connection: s.attached.Connection}
	grant, err := askForRoom[*messages.Allocated](ctx, s.session, question.Size, question, s.cancel)
	return handle.FromMessage(s.id, grant.GetHandle()), s.andFreed(err)
}

func (s *session) check(h *messages.Handle, budget uint64) (hasMemory bool, err error) {
	checked, err := aboutHandle[*messages.Checked](s, &messages.Check{Id: s.newID(), Handle: h, Budget: budget})
	return checked.GetHasMemory(), err
}

// Open implements handle.Issuer. Without a mapping it pins nothing: the device checks the handle, and pins it, for each chunk.
func (s issuer) Open(ref handle.Ref, access handle.Access) (pin handle.Pin, _ error) {
	if s.mapping != nil && access != handle.ToCheck {
		return s.openMapped(ref, access)
	}
	if access == handle.ToCheck {
		if hasMemory, err := s.check(ref.Handle(), 0); !hasMemory {
			return pin, err
		}
	}
	pin.Region = transfer.Region{Medium: block{s.session, ref.Key()}, Addr: uintptr(ref.Offset()), Size: ref.Size()}
	return pin, nil
}
