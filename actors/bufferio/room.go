package bufferio

import (
	"errors"
	"fmt"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/shell"
)

// This file is how a Spool gets its segments. All of it runs in the cursor's turn.

func (s *Spool) advance(n int) {
	c := &s.cursor
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offset += int64(n)
	c.size = max(c.size, c.offset)
}

func (s *Spool) ceiling() (int64, error) {
	if s.dev == nil {
		return 0, fmt.Errorf("%w: the device of a spool is nil", core.ErrInvalid)
	}
	return (*shell.Front)(s.dev).Backend().Ceiling(s.ctx)
}

func outgrown(budget int64) error {
	return fmt.Errorf("%w: a spool cannot outgrow its budget of %d bytes", core.ErrTooLarge, budget)
}

// room gives the bytes from the offset, which is not past the end, to the end of a segment that may be written.
func (s *Spool) room(mayWait bool) (part, error) {
	c := &s.cursor
	c.mu.Lock()
	i, closed := c.index(c.offset), c.closed
	at := segment{start: c.offset}
	if i < len(c.segments) {
		at = c.segments[i]
	}
	c.mu.Unlock()

	var own actors.Buffer
	var err error
	switch {
	case closed:
		return part{}, errClosed
	case at.Size() == 0:
		own, err = s.nextSegment(mayWait)
	case c.offset < s.shared && s.readers.Load() > 0 && !s.copied[at.Buffer]:
		own, err = s.copyOf(at.Buffer, mayWait)
	default:
		return part{at.Buffer, c.offset - at.start, at.end() - c.offset}, nil
	}
	if err == nil {
		err = s.install(i, segment{own, at.start})
	}
	return part{own, c.offset - at.start, at.start + int64(own.Size()) - c.offset}, err
}

// install makes a segment the i-th, and frees the one that was.
func (s *Spool) install(i int, next segment) error {
	c := &s.cursor
	c.mu.Lock()
	var spent actors.Buffer
	switch {
	case c.closed:
		spent = next.Buffer
	case i == len(c.segments):
		c.segments = append(c.segments, next)
	default:
		spent, c.segments[i] = c.segments[i].Buffer, next
	}
	c.mu.Unlock()
	if spent.Size() == 0 {
		return nil
	}
	return s.cause(spent.Free())
}

// alloc keeps its place in the order of waiters even if it may not wait, which TryAlloc would not.
func (s *Spool) alloc(size int64, mayWait bool) (actors.Buffer, error) {
	switch {
	case mayWait:
		return s.dev.Alloc(s.ctx, int(size), s.opts...)
	case (*shell.Front)(s.dev).Backend().Config().Place.Node != "": // on another node, no answer comes at once
		return actors.Buffer{}, core.ErrOutOfMemory
	}
	f := s.dev.AllocFuture(s.ctx, int(size), s.opts...)
	select {
	case <-f.Done():
	default:
		f.Cancel()
	}
	return f.Result()
}

func (s *Spool) nextSegment(mayWait bool) (actors.Buffer, error) {
	ceiling, err := s.ceiling()
	if err != nil {
		return actors.Buffer{}, err
	}
	held := s.cursor.offset
	size := min(max(held/4&^(leastSegment-1), leastSegment), mostSegment, ceiling-held) // for more it would wait on itself
	if size <= 0 {
		return actors.Buffer{}, outgrown(ceiling)
	}
	b, err := s.alloc(size, mayWait)
	if !errors.Is(err, core.ErrTooLarge) {
		return b, err
	}
	if stats, statsErr := s.dev.Stats(s.ctx); statsErr == nil && stats.Allocated < stats.Limit {
		return s.alloc(min(size, stats.Limit-stats.Allocated), mayWait)
	}
	return b, err
}

func (s *Spool) copyOf(shared actors.Buffer, mayWait bool) (actors.Buffer, error) {
	own, err := s.alloc(int64(shared.Size()), mayWait)
	if err != nil {
		return own, err
	}
	if err := actors.Copy(s.ctx, own, shared); err != nil {
		return actors.Buffer{}, errors.Join(err, own.Free())
	}
	if s.copied == nil {
		s.copied = map[actors.Buffer]bool{}
	}
	s.copied[own] = true
	return own, nil
}

// trim gives back the unused end of the last segment, if that is much or all of it.
func (s *Spool) trim() {
	c := &s.cursor
	c.mu.Lock()
	defer c.mu.Unlock() // to shrink waits for nothing
	if len(c.segments) == 0 {
		return
	}
	last := &c.segments[len(c.segments)-1]
	if last.end()-c.size < leastSegment && last.start < c.size {
		return
	}
	last.Buffer, _ = last.Resize(s.ctx, int(c.size-last.start)) // it stays as it was if a reader shares it
	if last.Size() == 0 {
		c.segments = c.segments[:len(c.segments)-1]
	}
}
