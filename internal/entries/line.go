package entries

import "github.com/allot/allot/internal/slots"

// Line is a queue of entries, from which any can leave. The zero Line is empty.
type Line struct {
	links slots.List[link] // by ID. The first stands for both ends
	len   int
}

type link struct{ prev, next ID }

func (l *Line) at(id ID) *link { return l.links.At(uint32(id)) }

// Len counts the entries.
func (l *Line) Len() int { return l.len }

// First gives the head of the line, or 0.
func (l *Line) First() ID { return l.After(0) }

// After gives the entry behind another, or 0.
func (l *Line) After(id ID) ID {
	if l.len == 0 {
		return 0
	}
	return l.at(id).next
}

// Has reports whether an entry is in the line.
func (l *Line) Has(id ID) bool {
	return l.links.Has(uint32(id)) && (l.at(id).prev != 0 || l.First() == id)
}

// Join adds an entry at the end.
func (l *Line) Join(id ID) {
	l.links.Reach(uint32(id))
	l.insertAfter(l.at(0).prev, id)
}

// JoinFirst adds an entry at the head.
func (l *Line) JoinFirst(id ID) {
	l.links.Reach(uint32(id))
	l.insertAfter(0, id)
}

func (l *Line) insertAfter(prev, id ID) {
	next := l.at(prev).next
	*l.at(id) = link{prev, next}
	l.at(prev).next, l.at(next).prev = id, id
	l.len++
}

// Leave takes an entry out, and reports whether it was in the line.
func (l *Line) Leave(id ID) bool {
	if !l.Has(id) {
		return false
	}
	was := *l.at(id)
	l.at(was.prev).next, l.at(was.next).prev = was.next, was.prev
	*l.at(id) = link{}
	l.len--
	return true
}
