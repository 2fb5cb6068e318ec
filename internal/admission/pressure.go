package admission

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/line"
)

// This file decides which cache is asked to give memory back, and when. It is a plain state machine.
//
// For each shortage one subscriber is asked at a time, or each would evict the whole need. They take turns.

const (
	// The next subscriber is asked once a call has taken this long, so that a slow one costs only itself.
	slowCall = 100 * time.Millisecond
	// A call that brought nothing is repeated after a pause that doubles.
	firstPause, longestPause = 20 * time.Millisecond, 200 * time.Millisecond
)

// Subscriber is a cache in a budget. Its holder owns the memory.
type Subscriber struct {
	Budget *Budget
	// Call starts a reclaim, which must lead to Returned. It does not wait.
	Call func(need int64)
	// Patience, unless it is 0, is the time after which a call that has not returned counts as if it had.
	Patience time.Duration

	inLine   line.Entry[*Subscriber]
	calling  bool
	calledAt time.Time
	last     Shortage // of the last call, until its outcome is known
	pause    time.Duration
	resumes  time.Time
}

// Returned ends a call.
func (s *Subscriber) Returned() { s.calling = false }

// Leave ends the subscription.
func (s *Subscriber) Leave() { s.inLine.Leave() }

// Board has the subscribers of one actor. The zero Board is empty.
type Board struct {
	subscribers line.Line[*Subscriber] // the one asked longest ago is first
	shortages   []Shortage
}

// Add subscribes.
func (b *Board) Add(s *Subscriber) { b.subscribers.Join(&s.inLine, s) }

// Any reports whether there is a subscriber.
func (b *Board) Any() bool { return b.subscribers.Len() > 0 }

// IsQuiet reports that the last Notify found no shortage.
func (b *Board) IsQuiet() bool { return len(b.shortages) == 0 }

// Notify starts the calls that are due. It gives the time by which it must be called again, or the zero time.
func (b *Board) Notify(lacking *Shortages, now time.Time) (deadline time.Time) {
	if resumes := b.allRest(now); !resumes.IsZero() && lacking.MayLack() {
		return resumes // to measure a shortage takes a while, and nobody would be told
	}
	wasQuiet := b.IsQuiet()
	b.shortages = b.shortages[:0]
	if b.Any() {
		b.shortages = lacking.Append(b.shortages)
	}
	if wasQuiet && b.IsQuiet() {
		return deadline
	}
	for s := range b.subscribers.All() {
		s.judge(b.shortages, now)
	}
	for _, shortage := range b.shortages {
		deadline = Earliest(deadline, b.ask(shortage, now))
	}
	return deadline
}

// allRest gives the end of the first pause, if every subscriber is in one; and otherwise the zero time.
func (b *Board) allRest(now time.Time) (resumes time.Time) {
	for s := range b.subscribers.All() {
		if s.calling || !now.Before(s.resumes) {
			return time.Time{}
		}
		resumes = Earliest(resumes, s.resumes)
	}
	return resumes
}

// judge sets the pause after a call that has ended.
func (s *Subscriber) judge(shortages []Shortage, now time.Time) {
	if s.calling && s.Patience > 0 && now.Sub(s.calledAt) >= s.Patience {
		s.Returned()
	}
	switch {
	case s.calling:
		return
	case !slices.ContainsFunc(shortages, func(now Shortage) bool { return now.NeedFrom(s.Budget) > 0 }):
		s.pause, s.resumes = 0, time.Time{}
	case s.last.In == nil:
	case slices.ContainsFunc(shortages, s.wasNotEased):
		s.pause = min(max(2*s.pause, firstPause), longestPause)
		s.resumes = now.Add(s.pause)
	default:
		s.pause = 0
	}
	s.last = Shortage{}
}

func (s *Subscriber) wasNotEased(now Shortage) bool {
	return now.In == s.last.In && now.Ticket == s.last.Ticket && now.Need >= s.last.Need
}

func (b *Board) ask(shortage Shortage, now time.Time) (deadline time.Time) {
	var next *Subscriber
	for s := range b.subscribers.All() {
		switch slowAt := s.calledAt.Add(slowCall); {
		case s.calling && s.last.In == shortage.In && now.Before(slowAt):
			return slowAt
		case shortage.NeedFrom(s.Budget) == 0 || s.calling && s.Patience == 0:
		case s.calling:
			deadline = Earliest(deadline, s.calledAt.Add(s.Patience))
		case now.Before(s.resumes):
			deadline = Earliest(deadline, s.resumes)
		case next == nil:
			next = s
		}
	}
	if next == nil {
		return deadline
	}
	next.Leave()
	b.Add(next)
	next.calling, next.calledAt, next.last = true, now, shortage
	next.Call(shortage.NeedFrom(next.Budget))
	return now.Add(slowCall)
}
