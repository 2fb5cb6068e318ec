package entries

import "github.com/allot/allot/internal/slots"

// Line is a queue of entries, from which any can leave. The zero Line is empty.
type Line struct {
	links []link // by ID. The first stands for both ends
	len   int
}

type link struct{ prev, next ID }

// Len counts the entries.
func (l *Line) Len() int { return l.len }

// First gives the head of the line, or 0.
func (l *Line) First() ID { return l.After(0) }

// After gives the entry behind another, or 0.
func (l *Line) After(id ID) ID {
	if l.len == 0 {
		return 0
	}
	return l.links[id].next
}

// Has reports whether an entry is in the line.
func (l *Line) Has(id ID) bool {
	return int(id) < len(l.links) && (l.links[id].prev != 0 || l.First() == id)
}

// Join adds an entry at the end.
func (l *Line) Join(id ID) {
	slots.Reach(&l.links, uint32(id))
	l.insertAfter(l.links[0].prev, id)
}

// JoinFirst adds an entry at the head.
func (l *Line) JoinFirst(id ID) {
	slots.Reach(&l.links, uint32(id))
	l.insertAfter(0, id)
}

func (l *Line) insertAfter(prev, id ID) {
	next := l.links[prev].next
	l.links[id], l.links[prev].next, l.links[next].prev = link{prev, next}, id, id
	l.len++
}

// Leave takes an entry out, and reports whether it was in the line.
func (l *Line) Leave(id ID) bool {
	if !l.Has(id) {
		return false
	}
	at := l.links[id]
	l.links[at.prev].next, l.links[at.next].prev, l.links[id] = at.next, at.prev, link{}
	l.len--
	return true
}
