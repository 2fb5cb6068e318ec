package link

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/allot/allot/internal/owners"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// This file moves large reads and writes over a gRPC stream of their own, so that they do not hold up the link's messages.
//
// A large transfer may rightly take longer than the link's timeout. So it fails only when no bulk bytes at all have moved
// on the link for that long.

// A smaller transfer goes as a message, for which no stream has to be opened.
const leastBulk = 64 << 10

// dialBulk opens the channel for large transfers. A device in this very actor system needs none.
func (s *session) dialBulk() {
	dial := wire.DialerOf(s.config.System)
	if dial != nil && !owners.IsLocal(s.config.System, s.device) {
		s.channel, _ = dial(s.device.Address) // messages will do
	}
}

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

// writeBulk returns as soon as its caller's context ends, and reads no more of p after that. The bytes already sent may
// still be on their way, so the stream is left to finish, and is noted in session.abandoned.
func (b block) writeBulk(caller context.Context, p []byte, addr uintptr) error {
	s, t := b.session, b.transferOf(addr, len(p))
	var reading sync.Mutex // p is not read after the return
	var err error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		ctx, stop := s.watchProgress(context.Background())
		defer stop()
		err = s.bulkError(ctx, s.channel.Write(ctx, t, s.noteProgress, func(part []byte) bool {
			reading.Lock()
			defer reading.Unlock()
			copied := copy(part, p)
			p = p[copied:]
			return copied > 0
		}))
	}()
	select {
	case <-ended:
		return err
	case <-caller.Done():
	}
	reading.Lock()
	p = nil
	reading.Unlock()
	s.mu.Lock()
	s.abandoned = append(s.abandoned, ended)
	s.mu.Unlock()
	return caller.Err()
}

// awaitAbandoned waits for the bulk writes whose callers have given up. Otherwise the last bytes of such a write could
// overwrite those of a later one.
func (s *session) awaitAbandoned(ctx context.Context) error {
	for {
		s.mu.Lock()
		if len(s.abandoned) == 0 {
			s.mu.Unlock()
			return nil
		}
		ended := s.abandoned[0]
		s.mu.Unlock()
		select {
		case <-ended:
		case <-ctx.Done():
			return ctx.Err()
		}
		s.mu.Lock()
		s.abandoned = slices.DeleteFunc(s.abandoned, func(other chan struct{}) bool { return other == ended })
		s.mu.Unlock()
	}
}
