package actors

import (
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/lender"
	"github.com/allot/allot/internal/trace"
)

// This file is what the device does with a request for which it has no room.

// How long TryAlloc stays for cache that is on its way back to the driver. That takes milliseconds, unless the GPU is
// stuck.
const tryPatience = 500 * time.Millisecond

func (s *stock) outlook(err error) (lender.Outlook, error) {
	b := &s.budget
	refused := b.refused
	b.refused = false
	switch {
	case !errors.Is(err, core.ErrOutOfMemory) || errors.Is(err, core.ErrDevice):
		return lender.Decided, fault.Classify(s.place(), err)
	case b.pending > 0 && !s.overdue:
		return lender.Imminent, core.ErrOutOfMemory
	case refused:
		return lender.AfterWhile, err
	case s.streams.busy.Load() > 0 && s.buffers > 0:
		return lender.Imminent, core.ErrOutOfMemory
	case s.buffers == 0 && b.pending == 0:
		return lender.Decided, err
	}
	return lender.AfterFree, core.ErrOutOfMemory
}

// shortage formats late: callers of TryAlloc mostly just match it.
type shortage struct {
	place core.Place
	size  int
	stats core.Stats
	tags  string
	cause error
}

func (s *stock) Shortage(size int, cause error) error {
	if s.log != nil {
		s.log.Add(trace.Skip, 0, size)
	}
	return &shortage{s.place(), size, s.stats(), s.budget.desk.Ledger().LargestTags(), cause}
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

// Balance refuses the held tries once nothing more is on its way.
func (s *stock) Balance() {
	desk, pending := s.budget.desk, s.budget.pending > 0
	if !pending && s.patience != nil {
		s.patience.Stop()
		s.patience, s.overdue = nil, false
	}
	switch {
	case desk.Tries() == 0:
		s.streams.lookedFor = 0
	case (!pending || s.overdue) && s.streams.collecting(desk):
	case !pending || s.overdue:
		desk.FailTry(nil)
		desk.Unsettle()
	case s.patience == nil:
		var timer *time.Timer
		timer = time.AfterFunc(tryPatience, func() {
			desk.Post(func() {
				s.overdue = s.overdue || s.patience == timer
				desk.Unsettle()
			})
		})
		s.patience = timer
	}
}
