// Package timers keeps an actor's deadlines.
//
// The problem: a million requests may wait, each with a deadline. A runtime timer for each would start a goroutine for each
// when they expire together.
//
// The rule: the deadlines are in one sorted tree, and one runtime timer rings no later than the first of them. A turn then
// fires the deadlines that are due, in order, and sets the runtime timer for the next.
//
// For example, with deadlines at 1 s and 5 s the runtime timer is set for 1 s. Stopping the first deadline leaves that
// timer alone: it rings at 1 s, finds nothing due, and is set for 5 s.
//
// The exception is a bubble of testing/synctest. A bubble has its own clock, and a timer that was made in a bubble ends the
// process if it is used outside. So there each deadline gets its own runtime timer, which is never touched again.
package timers

import (
	"time"

	"github.com/allot/allot/internal/process"
	"github.com/allot/allot/internal/treap"
)

// Schedule is the deadlines of one actor. Only turns use it.
type Schedule struct {
	// Post and Run call a function in a turn of the actor, from any goroutine. Only Run waits for that turn.
	Post, Run func(func())

	pending treap.Schedule[*Timer]
	count   uint64 // of the deadlines that were ever set
	runtime *time.Timer
	ringsAt time.Time // of the runtime's timer, or zero
	closed  bool
}

// Timer is one deadline. The zero Timer is not set.
type Timer struct {
	do        func()
	at, setAt time.Time
	number    uint64    // tells this deadline from the timer's earlier ones; 0 while the Timer is not set
	in        *Schedule // nil unless it is among those pending there
	place     treap.Appointment[*Timer]
}

// Stop unsets the timer.
func (t *Timer) Stop() {
	if t.in != nil {
		t.in.pending.Set(&t.place, t, time.Time{})
	}
	t.in, t.number = nil, 0
}

// After has do called in a turn, once some time has passed.
func (s *Schedule) After(wait time.Duration, do func()) { s.Set(new(Timer), wait, do) }

// Set is After with a Timer that can be stopped. It replaces that timer's earlier deadline.
func (s *Schedule) Set(t *Timer, wait time.Duration, do func()) {
	const longest = 100 * 365 * 24 * time.Hour // a time much further off would lose its monotonic reading
	now := time.Now()
	s.set(t, now.Add(min(wait, longest)), now, do)
}

func (s *Schedule) set(t *Timer, at, now time.Time, do func()) {
	t.Stop()
	s.count++
	t.do, t.at, t.setAt, t.number = do, at, now, s.count
	number := t.number
	fireUnlessStopped := func() {
		if t.number == number {
			t.fire()
		}
	}
	switch {
	case !at.After(now):
		s.Post(fireUnlessStopped)
	case process.InBubble(now):
		time.AfterFunc(at.Sub(now), func() { s.Post(fireUnlessStopped) })
	case !s.closed:
		t.in = s
		s.pending.Set(&t.place, t, at)
		s.ringBy(at, now)
	}
}

func (t *Timer) fire() {
	t.Stop()
	t.do()
}

// WakeBy makes sure of a turn by the deadline, which may be zero for none. It only ever moves t earlier, since a turn too
// many does no harm.
func (s *Schedule) WakeBy(t *Timer, deadline, now time.Time) {
	bubbled := process.InBubble(now)
	if bubbled != process.InBubble(t.setAt) || bubbled && (deadline.IsZero() || now.Before(t.setAt)) {
		t.Stop() // it may have been set in a bubble that has ended
	}
	if !deadline.IsZero() && (t.number == 0 || deadline.Before(t.at)) {
		s.set(t, deadline, now, func() {})
	}
}

func (s *Schedule) ringBy(at, now time.Time) {
	if !s.ringsAt.IsZero() && !at.Before(s.ringsAt) {
		return
	}
	s.ringsAt = at
	if s.runtime == nil {
		s.runtime = time.AfterFunc(at.Sub(now), s.ring)
	} else {
		s.runtime.Reset(at.Sub(now))
	}
}

// ring runs on the goroutine of the runtime's timer. But its turn runs on whichever goroutine holds the mailbox, and that
// may be in a bubble, where the real clock cannot be read. ring then asks for another turn.
func (s *Schedule) ring() {
	for bubbled := true; bubbled; {
		s.Run(func() {
			now := time.Now()
			if bubbled = process.InBubble(now); !bubbled {
				s.fireDue(now)
			}
		})
	}
}

func (s *Schedule) fireDue(now time.Time) {
	const mostInATurn = 2048
	s.ringsAt = time.Time{}
	defer func() { // after a crash too
		if next, at := s.pending.First(); next != nil && !s.closed {
			s.ringBy(at, now)
		}
	}()
	for range mostInATurn {
		next, at := s.pending.First()
		if next == nil || at.After(now) {
			return
		}
		next.fire()
	}
}

// Close is for an actor that has closed, so that the runtime lets go of it.
func (s *Schedule) Close() {
	s.closed = true
	if s.runtime != nil {
		s.runtime.Stop()
	}
}
