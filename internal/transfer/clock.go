package transfer

import (
	"errors"
	"sync"
	"time"
)

// This file is the clock by which a server refuses a write that a network has held up, so that it cannot undo later writes.
//
// The problem: Go's monotonic clock stands still while the machine is suspended. Meanwhile a client gives a write up, and the server
// would wake to find that write still in time.
//
// The rule: the clock may always run ahead, which costs a client only a second try. So it takes every sign that time has passed. It
// adds what the wall clock has jumped, which counts a sleep. And each write and renewal says when it was sent, which moves the clock
// on if it is behind. That needs no clock of this machine, so it also holds where a hypervisor has stopped them all.
//
// For example, the machine stops at 10 s. A write that is good until 10.5 s is given up, and a newer one is sent at 12 s. The machine
// wakes, and the newer write comes first. The clock then reads 12 s, so the older write is late.

// Instant is a reading of one process's clock, in nanoseconds.
type Instant int64

// A Term is the time in which a write may be accepted, on the server's clock. A field that is 0 is absent.
type Term struct {
	Sent  Instant // the sender knew that the clock had reached this
	Until Instant
}

// ErrLate says that a write came after its term, and has changed nothing.
var ErrLate = errors.New("the write came too late")

const (
	// The wall clock and the monotonic one may differ by a tick of the system's timer, which is no suspension.
	leastSuspension = 20 * time.Millisecond
	// No sender can move the clock past this, so it never overflows.
	latestSent Instant = 1 << 62
)

// A clock is Go's monotonic clock, plus the time that it is known to have missed.
type clock struct {
	started time.Time

	mu     sync.Mutex
	missed time.Duration
	// The last reading, by the monotonic clock and by the wall clock.
	readAt, wallAt time.Time
}

var processClock = clock{started: time.Now()}

// read first moves the clock on to reached, unless that is 0 or has passed.
func (c *clock) read(reached Instant) Instant {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	wall := now.Round(0) // which strips the monotonic reading
	if suspended := wall.Sub(c.wallAt) - now.Sub(c.readAt); suspended >= leastSuspension {
		c.missed += suspended
	}
	c.readAt, c.wallAt = now, wall
	reading := Instant(now.Sub(c.started) + c.missed)
	if reached != 0 && reading < reached && reached <= latestSent {
		c.missed += time.Duration(reached - reading)
		return reached
	}
	return reading
}

// Now reads this process's clock.
func Now() Instant { return processClock.read(0) }

// CatchUp moves this process's clock on to the time at which a message was sent, if it is behind that, and reads it.
func CatchUp(sent Instant) Instant { return processClock.read(sent) }

// Admit is for a write that has just come. It has the clock catch up, and gives ErrLate if the term has passed.
func (t Term) Admit() error {
	if now := CatchUp(t.Sent); t.Until != 0 && now > t.Until {
		return ErrLate
	}
	return nil
}
