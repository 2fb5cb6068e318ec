package link

import (
	"context"
	"errors"
	"fmt"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// This file lets a Resize end with its context.
//
// The problem: a Resize replaces its handle, and only the answer says whether it has. A caller that leaves before the answer still
// needs a handle that works.
//
// The rule: that caller keeps the old key, and the link keeps a detour for it. Later calls on the key wait for the outcome, and then
// go to whichever handle is live. The caller of a growth gets an error, and a growth that happened all the same is undone. A
// shrinking cannot be undone, so its caller gets the smaller buffer.
//
// For example, the link stalls, and growing key 7 from 1 to 2 MiB fails at its deadline. Later the device answers with key 8. The
// link resizes that to 1 MiB, which gives key 9, and the caller's Free of 7 frees 9.

// A detour is the outcome of a Resize.
type detour struct {
	known chan struct{} // closes when to is set
	to    handle.Ref    // the live handle
}

// detourOf gives nil for a key that has none.
func (s *session) detourOf(key ledger.Key) *detour {
	found, _ := s.detours.Load(key)
	d, _ := found.(*detour)
	return d
}

// A forwarder is a session as a handle.Issuer and a handle.FarIssuer. It follows detours.
type forwarder struct{ issuer }

// Resize implements handle.Issuer.
func (s forwarder) Resize(ctx context.Context, ref handle.Ref, terms handle.Resizing) (handle.Ref, error) {
	if s.detourOf(ref.Key()) != nil {
		patient, cancel := transfer.Linger(ctx)
		defer cancel()
		to, isElsewhere, err := s.follow(patient, ref.Key())
		if errors.Is(err, context.Canceled) {
			return ref, request.Ended(ctx, s.place())
		} else if err != nil {
			return ref, err
		}
		if isElsewhere {
			if to.Key() != 0 {
				to = ref.WithKey(to.Key())
			}
			resized, err := to.Resize(ctx, terms)
			return resized, s.endDetour(ref.Key(), err)
		}
	}
	if ref.Key() == 0 { // an empty buffer stays good, and a grant that comes too late is freed
		return s.askToResize(ctx, ref, terms, s.withdraw)
	}
	return s.resizeOrLeave(ctx, ref, terms)
}

// askToResize waits for the device's answer. If ctx ends first it calls cancel.
func (s *session) askToResize(ctx context.Context, ref handle.Ref, terms handle.Resizing, cancel func(id uint64)) (handle.Ref, error) {
	h := s.handleOf(ref.Key(), uintptr(ref.Offset()), ref.Size())
	question := &messages.Resize{Id: s.newID(), Handle: h, Size: int64(terms.Size), Wait: waitOf(terms.Wait), Connection: s.attached.Connection}
	grant, err := askForRoom[*messages.Allocated](ctx, s, question.Size, question, cancel)
	return handle.FromMessage(s.id, grant.GetHandle()), s.andFreed(err)
}

// resizeOrLeave returns with the device's answer, or soon after ctx has ended.
func (s *session) resizeOrLeave(ctx context.Context, ref handle.Ref, terms handle.Resizing) (handle.Ref, error) {
	type outcome struct {
		resized handle.Ref
		err     error
	}
	smaller, tooLarge := ref.Narrow(0, int64(terms.Size))
	shrinks, cancel := tooLarge == nil && ref.Offset() == 0, s.cancel
	if shrinks {
		cancel = func(uint64) {} // its caller may be told that it has happened
	}
	answered := make(chan outcome, 1)
	go func() {
		resized, err := s.askToResize(ctx, ref, terms, cancel)
		answered <- outcome{resized, err}
	}()
	patient, stop := transfer.Linger(ctx)
	defer stop()
	select {
	case o := <-answered:
		return o.resized, o.err
	case <-patient.Done():
	}

	d := &detour{known: make(chan struct{}), to: ref}
	s.detours.Store(ref.Key(), d)
	go func() {
		defer close(d.known)
		o := <-answered
		if o.err != nil {
			s.detours.CompareAndDelete(ref.Key(), d)
			return
		}
		d.to = o.resized
		if !shrinks {
			// This fails only if the handle has ended meanwhile, with its owner or the link.
			if undone, err := s.askToResize(context.Background(), d.to, handle.Resizing{Size: ref.Size(), Wait: true}, nil); err == nil {
				d.to = undone
			}
		}
	}()
	if shrinks {
		return smaller, nil
	}
	return ref, request.Because(request.Withdrawn(s.unserved(int64(terms.Size), context.Canceled)), ctx.Err())
}

// follow waits for the detour of a key, if there is one, and gives the handle that has replaced the key.
func (s *session) follow(ctx context.Context, key ledger.Key) (to handle.Ref, isElsewhere bool, _ error) {
	d := s.detourOf(key)
	if d == nil {
		return to, false, nil
	}
	expired := make(chan struct{})
	s.mu.Lock()
	timer := s.afterTimeout(func() { close(expired) })
	s.mu.Unlock()
	defer timer.Stop()
	select {
	case <-d.known:
		return d.to, d.to.Key() != key, nil
	case <-expired:
		return to, false, s.failure("an earlier Resize of the buffer has had no answer in %v", s.timeout)
	case <-ctx.Done():
		return to, false, fmt.Errorf("allot: %v: an earlier Resize of the buffer has no answer yet: %w", s.place(), ctx.Err())
	}
}

// endDetour is for a call that has ended a key's handle, unless it failed. The device then calls the key stale, as it should.
func (s *session) endDetour(key ledger.Key, err error) error {
	if err == nil {
		s.detours.Delete(key)
	}
	return err
}

// Free implements handle.Issuer. One that times out takes effect later, as it does with no detour.
func (s forwarder) Free(key ledger.Key) error {
	switch to, isElsewhere, err := s.follow(context.Background(), key); {
	case err != nil:
		s.Discard(key)
		return err
	case isElsewhere:
		return s.endDetour(key, to.Free())
	}
	return s.issuer.Free(key)
}

// Discard implements handle.Issuer.
func (s forwarder) Discard(key ledger.Key) {
	d := s.detourOf(key)
	if d == nil {
		s.issuer.Discard(key)
		return
	}
	go func() {
		<-d.known // the loss of the link is an outcome too
		s.detours.CompareAndDelete(key, d)
		if d.to.Key() != 0 {
			s.Discard(d.to.Key())
		}
	}()
}

// Retain implements handle.Issuer.
func (s forwarder) Retain(key ledger.Key) (ledger.Key, error) {
	switch to, isElsewhere, err := s.follow(context.Background(), key); {
	case err != nil:
		return 0, err
	case isElsewhere:
		second, err := to.Retain()
		return second.Key(), err
	}
	return s.issuer.Retain(key)
}

// Give implements handle.Issuer.
func (s forwarder) Give(key ledger.Key, owner *actor.PID) (ledger.Key, error) {
	switch to, isElsewhere, err := s.follow(context.Background(), key); {
	case err != nil:
		return 0, err
	case isElsewhere:
		moved, err := to.Give(owner)
		return moved.Key(), s.endDetour(key, err)
	}
	return s.issuer.Give(key, owner)
}

// Open implements handle.Issuer.
func (s forwarder) Open(ref handle.Ref, access handle.Access) (handle.Pin, error) {
	return s.OpenWithin(context.Background(), ref, access)
}

// OpenWithin implements handle.FarIssuer.
func (s forwarder) OpenWithin(ctx context.Context, ref handle.Ref, access handle.Access) (handle.Pin, error) {
	switch to, isElsewhere, err := s.follow(ctx, ref.Key()); {
	case err != nil || isElsewhere && to.Key() == 0:
		return handle.Pin{}, err
	case isElsewhere:
		return s.OpenWithin(ctx, ref.WithKey(to.Key()), access)
	}
	return s.open(ctx, ref, access)
}

// KeyThere implements handle.FarIssuer. It does not wait for an outcome.
func (s forwarder) KeyThere(key ledger.Key) ledger.Key {
	if d := s.detourOf(key); d != nil {
		select {
		case <-d.known:
			if d.to.Key() != key {
				return s.KeyThere(d.to.Key())
			}
		default:
		}
	}
	return key
}
