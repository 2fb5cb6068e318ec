package treap

import (
	"cmp"
	"time"
)

// Schedule holds values in the order of their times, and values with one time in the order in which they got it. The zero Schedule
// is empty.
type Schedule[T any] struct{ tree Tree[*Appointment[T]] }

// Appointment is a place in a Schedule. Its holder owns the memory.
type Appointment[T any] struct {
	node   Node[*Appointment[T]]
	value  T
	at     time.Time // zero while it is in no schedule
	number uint64
}

// Before implements Item.
func (a *Appointment[T]) Before(other *Appointment[T]) bool {
	return cmp.Or(a.at.Compare(other.at), cmp.Compare(a.number, other.number)) < 0
}

// Summarize implements Item.
func (*Appointment[T]) Summarize(_, _ *Appointment[T]) bool { return false }

// Set gives an appointment a time, in place of any that it had. The zero time takes it out of the schedule.
func (s *Schedule[T]) Set(a *Appointment[T], value T, at time.Time) {
	if at.Equal(a.at) {
		return
	}
	if !a.at.IsZero() {
		s.tree.Remove(&a.node)
	}
	a.value, a.at, a.number = value, at, s.tree.inserted
	if !at.IsZero() {
		s.tree.Insert(&a.node, a)
	}
}

// IsEmpty reports whether there is no appointment.
func (s *Schedule[T]) IsEmpty() bool { return s.tree.root == nil }

// First gives the earliest value and its time, or the zero time.
func (s *Schedule[T]) First() (value T, at time.Time) {
	if first := s.tree.First(); first != nil {
		return first.value, first.at
	}
	return value, at
}
