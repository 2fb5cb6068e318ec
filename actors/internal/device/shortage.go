package device

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
)

// shortage formats late: callers of TryAlloc mostly just match it.
type shortage struct {
	place core.Place
	size  int
	stats core.Stats
	tags  string
	cause error
}

func (s *source) Shortage(size int, cause error, books *ledger.Ledger) error {
	s.note(logFailure, 0, size)
	s.room.noteRefused()
	return &shortage{s.place, size, s.stats(), books.LargestTags(), cause}
}

func (e *shortage) Error() string {
	text := fmt.Sprintf("%v: %v: %d bytes asked; %d allocated, %d reserved, limit %d",
		core.ErrOutOfMemory, e.place, e.size, e.stats.Allocated, e.stats.Reserved, e.stats.Limit)
	if e.tags != "" {
		text += "; largest tags: " + e.tags
	}
	if e.cause != nil {
		text += " (" + e.cause.Error() + ")"
	}
	return text
}

func (e *shortage) Unwrap() error {
	if e.cause != nil {
		return e.cause
	}
	return core.ErrOutOfMemory
}
