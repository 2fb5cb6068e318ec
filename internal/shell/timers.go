package shell

import (
	"cmp"
	"time"

	"github.com/allot/allot/internal/process"
	"github.com/allot/allot/internal/treap"
)

// This file keeps an actor's deadlines.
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

// Timers is the deadlines of one actor. Only turns use it.
type Timers struct {
	actor   *Actor
	pending treap.Tree[*Timer]
	count   uint64
	runtime *time.Timer
	ringsAt time.Time // of the runtime's timer, or zero
	stopped bool
}

// Timer is one deadline. The zero Timer is not set.
type Timer struct {
	do        func()
	at, setAt time.Time
	number    uint64  // orders equal deadlines; 0 while the Timer is not set
	in        *Timers // nil unless it is among their pending
	node      treap.Node[*Timer]
}

// Before implements treap.Item.
func (t *Timer) Before(other *Timer) bool {
	return cmp.Or(t.at.Compare(other.at), cmp.Compare(t.number, other.number)) < 0
}

// Summarize implements treap.Item.
func (*Timer) Summarize(_, _ *Timer) bool { return false }

// Stop unsets the timer.
func (t *Timer) Stop() {
	if t.in != nil {
		t.in.pending.Remove(&t.node)
	}
	t.in, t.number = nil, 0
}

// After has do called in a turn, once some time has passed.
func (ts *Timers) After(wait time.Duration, do func()) { ts.Set(new(Timer), wait, do) }

// Set is After with a Timer that can be stopped. It replaces that timer's earlier deadline.
func (ts *Timers) Set(t *Timer, wait time.Duration, do func()) {
	const longest = 100 * 365 * 24 * time.Hour // a time much further off would lose its monotonic reading
	now := time.Now()
	ts.set(t, now.Add(min(wait, longest)), now, do)
}

func (ts *Timers) set(t *Timer, at, now time.Time, do func()) {
	t.Stop()
	ts.count++
	t.do, t.at, t.setAt, t.number = do, at, now, ts.count
	number := t.number
	fireUnlessStopped := func() {
		if t.number == number {
			t.fire()
		}
	}
	switch {
	case !at.After(now):
		ts.actor.Post(fireUnlessStopped)
	case process.InBubble(now):
		time.AfterFunc(at.Sub(now), func() { ts.actor.Post(fireUnlessStopped) })
	case !ts.stopped:
		t.in = ts
		ts.pending.Insert(&t.node, t)
		ts.ringBy(at, now)
	}
}

func (t *Timer) fire() {
	t.Stop()
	t.do()
}

// wakeBy makes sure of a turn by the deadline, which may be zero for none. It only ever moves t earlier, since a turn too
// many does no harm.
func (ts *Timers) wakeBy(t *Timer, deadline, now time.Time) {
	bubbled := process.InBubble(now)
	if bubbled != process.InBubble(t.setAt) || bubbled && (deadline.IsZero() || now.Before(t.setAt)) {
		t.Stop() // it may have been set in a bubble that has ended
	}
	if !deadline.IsZero() && (t.number == 0 || deadline.Before(t.at)) {
		ts.set(t, deadline, now, func() {})
	}
}

func (ts *Timers) ringBy(at, now time.Time) {
	if !ts.ringsAt.IsZero() && !at.Before(ts.ringsAt) {
		return
	}
	ts.ringsAt = at
	if ts.runtime == nil {
		ts.runtime = time.AfterFunc(at.Sub(now), ts.ring)
	} else {
		ts.runtime.Reset(at.Sub(now))
	}
}

// ring runs on the goroutine of the runtime's timer. But its turn runs on whichever goroutine holds the mailbox, and that
// may be in a bubble, where the real clock cannot be read. ring then asks for another turn.
func (ts *Timers) ring() {
	for bubbled := true; bubbled; {
		_ = ts.actor.root.Do(func(*Budget) error { // no timer's function fails
			now := time.Now()
			if bubbled = process.InBubble(now); !bubbled {
				ts.fireDue(now)
			}
			return nil
		})
	}
}

func (ts *Timers) fireDue(now time.Time) {
	const mostInATurn = 2048
	ts.ringsAt = time.Time{}
	defer func() { // after a crash too
		if next := ts.pending.First(); next != nil && !ts.stopped {
			ts.ringBy(next.at, now)
		}
	}()
	for range mostInATurn {
		next := ts.pending.First()
		if next == nil || next.at.After(now) {
			return
		}
		next.fire()
	}
}

// stop is for an actor that has closed, so that the runtime lets go of it.
func (ts *Timers) stop() {
	ts.stopped = true
	if ts.runtime != nil {
		ts.runtime.Stop()
	}
}
