package device

import (
	"fmt"
	"math"
	"slices"

	"github.com/allot/allot/actors/internal/memory"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
)

// This file is the part of the source that refuses a request which could never be served, and puts the others in their usual form.

func (s *source) Admit(r *request.Request) error {
	largest := r.Size
	if r.All != nil && len(r.All.Sizes) > 0 {
		largest = slices.Max(r.All.Sizes)
	}
	if int64(largest) > s.memory.Limit() {
		return s.memory.TooLarge(largest)
	}
	if r.Given != 0 {
		if err := s.admitOptions(r, largest); err != nil {
			return err
		}
	}
	if r.Alignment <= s.memory.Unit() {
		r.Alignment = 1
	}
	if r.All != nil {
		return s.sumSizes(r)
	}
	return nil
}

func (s *source) admitOptions(r *request.Request, largest int) error {
	switch {
	case r.Count != ledger.NoCount:
		return s.admitCount(r)
	case r.Most == 0:
	case r.Most < largest:
		return fmt.Errorf("%w: %v: %d bytes asked, and Growable to only %d", core.ErrInvalid, s.place, largest, r.Most)
	case int64(r.Most) <= s.memory.Limit():
	case s.memory.SetsAside(r.Most):
		r.Most = int(min(int64(r.Most), s.firstLimit)) // it could never grow further
	default:
		return s.memory.TooLarge(r.Most)
	}
	return nil
}

func (s *source) sumSizes(r *request.Request) error {
	var taken int64
	for _, size := range r.All.Sizes {
		if size < 0 {
			return fmt.Errorf("%w: %v: size %d is negative", core.ErrInvalid, s.place, size)
		}
		r.Size += size
		if r.Count != ledger.NoCount {
			taken += int64(size)
		} else if size > 0 || r.Most > 0 {
			taken += s.memory.LeastTaken(memory.Spec{Size: size, Alignment: r.Alignment, Most: r.Most})
		}
		if taken > s.memory.Limit() {
			return fmt.Errorf("%w: %v: %d buffers need at least %d bytes together, and the limit is %d",
				core.ErrTooLarge, s.place, len(r.All.Sizes), taken, s.memory.Limit())
		}
	}
	return nil
}

// admitCount is Admit for a count.
func (s *source) admitCount(r *request.Request) error {
	if r.Lazy {
		return fmt.Errorf("%w: %v: a count is never written, so it cannot be Lazy", core.ErrInvalid, s.place)
	}
	if r.Resizes == 0 {
		r.Most = math.MaxInt // it always grows in place, and so stays a count while it is empty
	}
	return nil
}
