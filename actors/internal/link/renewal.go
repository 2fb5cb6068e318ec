package link

import (
	"cmp"
	"context"
	"time"

	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// This file renews the connection's lease, and decides when silence means that the link is lost.
//
// The problem: TCP doubles its pause after each packet that gets no answer. So a connection stays silent for up to twice as long
// as the partition that it went through, and would outlast a lease that the partition did not.
//
// The rule: while answers are overdue, each renewal also goes directly, on a new TCP connection. The first that gets through
// keeps the lease, and shows that the partition is over. The old connections then get as long again as they have been silent.
//
// For example, a partition lasts 8 s, of a lease of 10 s. A direct renewal gets through at 8.5 s, so the link waits until 18 s. TCP
// tries again at 12.6 s, and every message then arrives in its order.

// TCP's first pause is about this long, and adds to the doubling.
const firstRetransmission = 300 * time.Millisecond

// A direct question that has no answer after this long is given up.
const directPatience = 5 * time.Second

// A pace is the timing of a connection's renewals.
type pace struct {
	interval time.Duration // between renewals
	overdue  time.Duration // the silence after which they also go directly
	lost     time.Duration // the silence that ends the link
}

// paceOf takes the device's lease, and the timeout that the user chose, or 0.
func paceOf(lease, chosenTimeout time.Duration) pace {
	lease = cmp.Or(lease, wire.DefaultLease)
	patience := cmp.Or(chosenTimeout, max(defaultTimeout, lease))
	shorter := min(lease, cmp.Or(chosenTimeout, defaultTimeout))
	return pace{interval: wire.RenewalInterval(shorter), overdue: shorter / 4, lost: wire.LongestSilence(patience)}
}

func (s *session) renew() {
	s.mu.Lock()
	silence, hasPools := time.Since(s.heard), s.root.children.Len() > 0
	isOverdue, isMending := silence >= s.pace.overdue, time.Now().Before(s.mendedBy)
	next := s.pace.interval
	if isOverdue {
		next /= 2 // the end of a partition must be found within an interval, with time left for a handshake
	}
	if !s.isLost() {
		s.renewal.Reset(next)
	}
	s.mu.Unlock()
	if silence >= s.pace.lost && !isMending {
		err := s.failure("the link is lost: nothing has come for %v", silence.Round(time.Millisecond))
		_ = s.closeMapping(err)                                     // a Detach says that this was done
		s.tell(&messages.Detach{Connection: s.attached.Connection}) // it may be lost in one direction only
		s.lose(err)
		s.detachDirectly()
		return
	}
	if isOverdue && s.network != nil {
		go s.renewDirectly()
	}
	if hasPools {
		s.countWaiters()
	}
	s.post(untimed, s.newRenew(), func(answer message, err error) {
		if done, ok := answer.(*messages.Done); ok {
			s.clock.heard(transfer.Instant(done.Clock)) // or the link's estimate would fall behind, and fence off less
		} else if err != nil {
			s.lose(err)
		}
	})
}

func (s *session) newRenew() *messages.Renew {
	return &messages.Renew{Id: s.newID(), Connection: s.attached.Connection, Sent: int64(s.clock.reached())}
}

func (s *session) renewDirectly() {
	ctx, cancel := context.WithTimeout(s.alive, directPatience)
	defer cancel()
	answer, _ := s.network.Ask(ctx, s.device, s.newRenew()) // the next renewal tries again
	switch answer := answer.(type) {
	case *messages.Failed:
		s.lose(answer)
	case *messages.Done:
		s.mu.Lock()
		defer s.mu.Unlock()
		s.heardDirectly = s.noteAnswerLocked()
	}
}

// noteAnswerLocked gives the present time. If an answer ends an outage, every old connection gets time to recover: one that
// carries a transfer may take longer than the one for messages. Answers that keep coming give no more time, so a connection that
// stays silent on a working network is still lost.
func (s *session) noteAnswerLocked() time.Time {
	now := time.Now()
	silence := now.Sub(s.heard)
	if isAttached := s.renewal != nil; isAttached && silence >= s.pace.overdue && now.Sub(s.heardDirectly) >= s.pace.overdue {
		s.mendedBy = now.Add(silence + max(s.pace.interval, firstRetransmission))
	}
	return now
}

// reprieveLocked gives how long to put off a timeout that is due, if above 0. A call does not fail for a partition that is shorter
// than its timeout. So it waits until the end of such a partition would have been found, and then while TCP recovers.
func (s *session) reprieveLocked() time.Duration {
	reprieve := time.Until(s.mendedBy)
	if silence := time.Since(s.heard); silence >= s.pace.overdue {
		reprieve = max(reprieve, min(s.pace.interval, wire.LongestSilence(s.timeout)-silence))
	}
	return reprieve
}

// afterTimeout calls expire when the link's timeout and any reprieve have passed. Call it with mu held.
func (s *session) afterTimeout(expire func()) (timer *time.Timer) {
	timer = time.AfterFunc(s.timeout, func() {
		s.mu.Lock()
		left := s.reprieveLocked()
		waits := left > 0 && !s.isLost()
		if waits {
			timer.Reset(left)
		}
		s.mu.Unlock()
		if !waits {
			expire()
		}
	})
	return timer
}

// detachDirectly has the device free what a lost link held, without waiting for the lease to run out. The channel closes when
// the attempt has ended. If that fails, the lease does the same later.
func (s *session) detachDirectly() <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if s.network != nil {
			ctx, cancel := context.WithTimeout(context.Background(), directPatience)
			defer cancel()
			_, _ = s.network.Ask(ctx, s.device, &messages.Detach{Connection: s.attached.Connection})
		}
	}()
	return ended
}
