package link

import (
	"errors"
	"sync"
	"time"

	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// This file keeps a write that has failed from landing later.
//
// The problem: bytes that were sent cannot be called back, and a network may hold them for minutes. By then this client, another
// one or the server may have written to the same place. No message can prevent that, since it may be held up too.
//
// The rule: each write says until when the device may accept it, on the device's own clock and only a short term ahead. A call
// that has no answer returns only after that time. One whose bytes came late, and whose caller still waits, tries again. Writes and
// renewals also say when they were sent, so that the device's clock catches up if its machine was suspended.
//
// For example, a Copy sends its bytes at 0 ms, good until 500 ms. The link stalls, and the context ends at 300 ms. Copy returns just
// after 500 ms. The bytes arrive at 5 s, and the device drops them.

const (
	// The device's clock is taken to be slower than ours by at most one part in this many, over a long time and within one term.
	driftOverAll, driftInATerm = 1000, 16
	// How long a term that was lengthened stays so.
	longTermLasts = 10 * time.Second
)

// A farClock is what a link knows of the device's clock, and of how long bytes take to get there.
type farClock struct {
	mu      sync.Mutex
	reading transfer.Instant
	readAt  time.Time // by our clock, and no earlier than the device took the reading

	longTerm     time.Duration
	lengthenedAt time.Time
}

// atLeast gives a time that the device's clock has reached. The caller holds mu.
func (c *farClock) atLeast(now time.Time) transfer.Instant {
	passed := now.Sub(c.readAt)
	return c.reading + transfer.Instant(passed-passed/driftOverAll)
}

// reached is atLeast for the present time.
func (c *farClock) reached() transfer.Instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.atLeast(time.Now())
}

// heard takes a reading that has just come. One that was long on its way says less than is known already.
func (c *farClock) heard(reading transfer.Instant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := time.Now(); c.readAt.IsZero() || reading > c.atLeast(now) {
		c.reading, c.readAt = reading, now
	}
}

// A permit is the wire.Permit of one write. The clock's lock guards it.
type permit struct {
	session *session
	length  time.Duration // of each term
	term    transfer.Term // the last that was given
	expires time.Time     // when that term has certainly passed, by our clock; zero if nothing was sent
	revoked bool
}

func (s *session) newPermit() *permit {
	c := &s.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &permit{session: s, length: min(transfer.Patience, s.timeout/4)}
	now := time.Now()
	if now.Sub(c.lengthenedAt) < longTermLasts {
		p.length = c.longTerm
	}
	p.term.Until = c.atLeast(now) - 1 // which has passed, in case it is revoked before its first use
	return p
}

// Extend implements wire.Permit. After revoke it extends nothing.
func (p *permit) Extend() transfer.Term {
	c := &p.session.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	if !p.revoked {
		now := time.Now()
		p.term.Sent = c.atLeast(now)
		p.term.Until = p.term.Sent + transfer.Instant(p.length)
		p.expires = now.Add(p.length + p.length/driftInATerm)
	}
	return p.term
}

// Heard implements wire.Permit.
func (p *permit) Heard(clock transfer.Instant) { p.session.clock.heard(clock) }

// Lengthen implements wire.Permit. It doubles the term, for the link's next writes too.
func (p *permit) Lengthen() bool {
	c := &p.session.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	if p.revoked {
		return true // it came late on purpose
	}
	before := p.length
	p.length = min(2*p.length, p.session.timeout)
	c.longTerm, c.lengthenedAt = p.length, time.Now()
	return p.length > before
}

// revoke stops the extensions, and gives the time for which the device may still accept bytes.
func (p *permit) revoke() time.Duration {
	c := &p.session.clock
	c.mu.Lock()
	defer c.mu.Unlock()
	p.revoked = true
	return max(time.Until(p.expires), 0)
}

// settle returns once the write, which has ended with err, can no longer be accepted. If the device has ended it, that is at once.
func (p *permit) settle(err error) {
	_, isRefusal := errors.AsType[*messages.Failed](err)
	if err == nil || isRefusal && !p.session.isLost() { // a lost link's error may be the refusal of another question
		return
	}
	time.Sleep(p.revoke())
}
