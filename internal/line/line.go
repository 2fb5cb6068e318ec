// Package line is the waiting line of allot's actors: oldest first, with constant-time joining and leaving, and a way
// for old, small requests to pass larger ones.
package line

import "time"

// Entry is a place in a line. Its holder owns the memory, so joining allocates nothing.
type Entry[T any] struct {
	Value   T
	Size    int
	Arrived time.Time

	line       *Line[T]
	prev, next *Entry[T]
	seat       int // one more than its position among the passers; 0 until it has aged
}

// Line is a queue of entries. The zero Line is empty.
type Line[T any] struct {
	oldest, newest *Entry[T]
	young          *Entry[T] // the oldest entry that has not aged; all before it have
	len            int
	passers        passers[T]
}

// Len counts the entries.
func (l *Line[T]) Len() int { return l.len }

// Oldest gives the head of the line, or nil.
func (l *Line[T]) Oldest() *Entry[T] { return l.oldest }

// Young gives the oldest entry that has not aged, or nil.
func (l *Line[T]) Young() *Entry[T] { return l.young }

// Join adds an entry that is in no line.
func (l *Line[T]) Join(e *Entry[T]) {
	e.line, e.prev = l, l.newest
	if l.newest == nil {
		l.oldest = e
	} else {
		l.newest.next = e
	}
	l.newest = e
	if l.young == nil {
		l.young = e
	}
	l.len++
}

// In reports whether the entry is in that line; or, for nil, in none.
func (e *Entry[T]) In(l *Line[T]) bool { return e.line == l }

// Leave takes the entry out of its line.
func (e *Entry[T]) Leave() {
	l := e.line
	if e.prev == nil {
		l.oldest = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		l.newest = e.prev
	} else {
		e.next.prev = e.prev
	}
	if l.young == e {
		l.young = e.next
	}
	if e.seat > 0 {
		l.passers.seat(e.seat-1, nil)
	}
	if l.len--; l.len == 0 {
		l.passers.entries = l.passers.entries[:0]
	}
	e.line, e.prev, e.next, e.seat = nil, nil, nil, 0
}

// Age lets the entries that arrived by the cutoff pass others.
func (l *Line[T]) Age(cutoff time.Time) {
	for ; l.young != nil && !l.young.Arrived.After(cutoff); l.young = l.young.next {
		l.passers.add(l.young)
	}
}

// Pass offers the aged entries of at most the given size, oldest first. Each offer may take its entry out of the line,
// and gives the largest size still worth offering.
func (l *Line[T]) Pass(most int, offer func(*Entry[T]) (most int)) {
	for at := l.passers.find(0, most); at >= 0; at = l.passers.find(at+1, most) {
		most = offer(l.passers.entries[at])
	}
}
