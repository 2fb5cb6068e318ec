package lending

import (
	"github.com/allot/allot/internal/admission"
)

// Room is the part of a Source whose memory others draw on too: the rest of the process, a file system, or other users of a card.
// It tells the queue what those leave.
type Room interface {
	// Widen comes before a request is judged, and gets what room it can for it. It reports whether there is less than was thought.
	Widen(admission.Request) (narrowed bool)
	// IsShort reports whether the others leave less than the source's own limit.
	IsShort() bool
	// Describe says what the others leave, as a clause.
	Describe() string
}

// widen brings all that a request is judged by up to date.
func (b *Books) widen(r admission.Request) (narrowed bool) {
	if b.Entries != nil {
		b.Entries.Judging(r)
	}
	return b.Room != nil && b.Room.Widen(r)
}

func (b *Books) isShortOfRoom() bool { return b.Room != nil && b.Room.IsShort() }

func (b *Books) describeRoom() string {
	if !b.isShortOfRoom() {
		return ""
	}
	return b.Room.Describe()
}

// roomIfShortOf gives a further clause for a refusal, if what the others leave is too little for so many more bytes.
func (b *Books) roomIfShortOf(size int64) string {
	if !b.isShortOfRoom() || b.Queue.HasRoomFor(size) {
		return ""
	}
	return "; " + b.Room.Describe()
}
