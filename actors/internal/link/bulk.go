package link

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/allot/allot/messages"
)

// This file moves large reads and writes over a gRPC stream of their own, so that they do not hold up the link's messages.
//
// A large transfer may rightly take longer than the link's timeout. So it fails only when no bulk bytes at all have moved
// on the link for that long.

// A smaller transfer goes as a message, for which no stream has to be opened.
const leastBulk = 64 << 10

// watchProgress gives a context that ends when none of the link's bulk bytes have moved for its timeout. A transfer may wait that
// long behind others that do move.
func (s *session) watchProgress(parent context.Context) (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(parent)
	s.mu.Lock()
	defer s.mu.Unlock()
	var timer *time.Timer
	timer = time.AfterFunc(s.timeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if left := max(s.timeout-time.Since(s.moved), s.reprieveLocked()); left > 0 && ctx.Err() == nil {
			timer.Reset(left)
		} else {
			cancel(s.failure("no bytes moved in %v", s.timeout))
		}
	})
	return ctx, func() {
		cancel(nil)
		timer.Stop()
	}
}

func (s *session) noteProgress() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.moved = time.Now()
}

func (b block) transferOf(addr uintptr, size int) *messages.Transfer {
	return &messages.Transfer{Handle: b.session.handleOf(b.key, addr, size), Connection: b.session.attached.Connection}
}

// bulkError prefers the reason for which a transfer was stopped.
func (s *session) bulkError(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if stalled := context.Cause(ctx); stalled != nil {
		err = fmt.Errorf("%w (%v)", stalled, err) //nolint:errorlint // it only says why, if no connection could be made
	}
	return s.andFreed(cmp.Or(s.lostBy(), err))
}

func (b block) readBulk(caller context.Context, p []byte, addr uintptr) error {
	s := b.session
	ctx, stop := s.watchProgress(caller)
	defer stop()
	err := s.channel.Read(ctx, b.transferOf(addr, len(p)), p, s.noteProgress)
	if err != nil && caller.Err() != nil {
		return caller.Err()
	}
	return s.bulkError(ctx, err)
}

// writeBulk stops sending when its caller's context ends. It returns once the server has ended the transfer, or may store no more.
func (b block) writeBulk(caller context.Context, p []byte, addr uintptr) error {
	s := b.session
	ctx, stop := s.watchProgress(context.Background())
	defer stop()
	permit := s.newPermit()
	defer context.AfterFunc(caller, func() { time.AfterFunc(permit.revoke(), stop) })()
	err := s.channel.Write(ctx, b.transferOf(addr, len(p)), p, caller.Done(), permit, s.noteProgress)
	err = s.bulkError(ctx, err)
	permit.settle(err)
	return cmp.Or(caller.Err(), err)
}
