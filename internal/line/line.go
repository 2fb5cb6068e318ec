// Package line is a first-in, first-out list that any entry can leave in constant time.
package line

import "iter"

// Entry is a place in a line. Its holder owns the memory, so joining allocates nothing.
type Entry[T any] struct {
	Value T

	line       *Line[T]
	prev, next *Entry[T]
}

// Line is a queue of entries. The zero Line is empty.
type Line[T any] struct {
	oldest, newest *Entry[T]
	len            int
}

// Len counts the entries.
func (l *Line[T]) Len() int { return l.len }

// Oldest gives the head of the line, or nil.
func (l *Line[T]) Oldest() *Entry[T] { return l.oldest }

// All yields the values, oldest first. The entry of the one just yielded may leave.
func (l *Line[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for e := l.oldest; e != nil; {
			next := e.next
			if !yield(e.Value) {
				return
			}
			e = next
		}
	}
}

// Join adds an entry that is in no line.
func (l *Line[T]) Join(e *Entry[T], value T) {
	e.Value, e.line, e.prev = value, l, l.newest
	if l.newest == nil {
		l.oldest = e
	} else {
		l.newest.next = e
	}
	l.newest = e
	l.len++
}

// JoinFirst is Join at the head.
func (l *Line[T]) JoinFirst(e *Entry[T], value T) {
	e.Value, e.line, e.next = value, l, l.oldest
	if l.oldest == nil {
		l.newest = e
	} else {
		l.oldest.prev = e
	}
	l.oldest = e
	l.len++
}

// Line gives the line that the entry is in, or nil.
func (e *Entry[T]) Line() *Line[T] { return e.line }

// Leave takes the entry out of its line, if it is in one.
func (e *Entry[T]) Leave() {
	l := e.line
	if l == nil {
		return
	}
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
	l.len--
	e.line, e.prev, e.next = nil, nil, nil
}
