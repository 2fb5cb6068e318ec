package device

import (
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/admission"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/lending"
)

// shortage formats late: callers of TryAlloc mostly just match it.
type shortage struct {
	source                     *source // only its place is read
	size                       int
	allocated, reserved, limit int64
	tags                       ledger.LargestTags
	around                     lending.Circumstances
	cause                      error
}

func (s *source) Shortage(size int, cause error, around lending.Circumstances, view *admission.Budget) error {
	s.note(logFailure, 0, size)
	s.room.noteRefused()
	stats := s.stats()
	return &shortage{s, size, stats.Allocated, stats.Reserved, stats.Limit, s.state.Books.Ledger.LargestTagsIn(view), around, cause}
}

func (e *shortage) Error() string {
	text := fmt.Sprintf("%v: %v: %d bytes asked; %d allocated, %d reserved, limit %d",
		core.ErrOutOfMemory, e.source.place, e.size, e.allocated, e.reserved, e.limit)
	if tags := e.tags.String(); tags != "" {
		text += "; largest tags: " + tags
	}
	if e.cause != nil {
		text += " (" + e.cause.Error() + ")"
	}
	return text + e.around.String()
}

func (e *shortage) Unwrap() error {
	if e.cause != nil {
		return e.cause
	}
	return core.ErrOutOfMemory
}
