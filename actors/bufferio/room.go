package bufferio

// This file finds the memory for a Spool's next write. Every function here runs with the cursor's turn held.
//
// The first problem: the final size is unknown, and a spool that asked for more than its budget has left beside the spool's own
// segments would wait for itself. The rule: grow by one segment at a time, and cut the last request down to what is left. In a
// claim of 100K, the first segment has 64K, the second 36K, and a further byte is core.ErrTooLarge.
//
// The second problem: a Reader shares the spool's segments, and must see no later write. The rule is copy on write: while any
// Reader is open, a write below Spool.shared first replaces its segment by a copy. Say that a spool of 10K, in one segment of
// 64K, gives out a Reader, so shared is 10K. A write at 10K goes in place, since the Reader ends there. A write at 5K copies
// the segment, and leaves the old one to the Reader. A second write at 5K finds the segment in Spool.copied, and goes in place.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// advance moves the offset past n bytes that were just written, and the size with it.
func (s *Spool) advance(n int) {
	c := &s.cursor
	c.mu.Lock()
	defer c.mu.Unlock()
	c.offset += int64(n)
	c.size = max(c.size, c.offset)
}

// ceiling returns the most that the spool's budget could lend at once, under its present limits.
func (s *Spool) ceiling() (int64, error) { return s.device.Ceiling(s.ctx) }

func outgrown(budget int64) error {
	return fmt.Errorf("%w: a spool cannot outgrow its budget of %d bytes", core.ErrTooLarge, budget)
}

// room returns memory that may be written, from the offset to the end of its segment. It adds a segment if none holds the offset,
// and copies a segment that a Reader shares. The offset must not be past the size.
func (s *Spool) room(mayWait bool) (part, error) {
	c := &s.cursor
	c.mu.Lock()
	i, closed := c.index(c.offset), c.closed.Load()
	at := segment{start: c.offset}
	if i < len(c.segments) {
		at = c.segments[i]
	}
	c.mu.Unlock()

	var own segment
	var err error
	switch {
	case closed:
		return part{}, errClosed
	case at.Size() == 0:
		own, err = s.nextSegment(mayWait)
	case c.offset < s.shared && s.readers.Load() > 0 && !s.copied[at.Buffer]:
		own, err = s.copyOf(at, mayWait)
	default:
		return part{at.Buffer, c.offset - at.start, at.end() - c.offset}, nil
	}
	if err != nil {
		return part{}, err
	}
	own.start = at.start
	s.spilled += own.onDisk() - at.onDisk()
	return part{own.Buffer, c.offset - own.start, own.end() - c.offset}, s.install(i, own)
}

// install makes next the i-th segment, and frees the segment that it replaces, if any. If the spool was closed while next was
// being allocated, it frees next instead.
func (s *Spool) install(i int, next segment) error {
	c := &s.cursor
	c.mu.Lock()
	var spent actors.Buffer
	switch {
	case c.closed.Load():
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
	return s.cursor.cause(release(spent))
}

// release frees a segment during a write. It does not wait for another node, since Free would not end with the spool's context.
func release(b actors.Buffer) error {
	if !isRemote(b.Place()) {
		return b.Free()
	}
	handle.Ref(b).Discard()
	return nil
}

// tryAlloc is dev.TryAlloc that ends with the spool's context if dev is on another node.
func (s *Spool) tryAlloc(dev *actors.Device, size int64, opts []actors.AllocOption) (actors.Buffer, error) {
	device, err := (*shell.Front)(dev).Backend()
	if err != nil || !isRemote(device.Config().Place) {
		return dev.TryAlloc(int(size), opts...)
	}
	r := request.Request{Size: int(size)}
	request.Apply(&r.Options, opts)
	ref, err := (*shell.Front)(dev).Request(s.ctx, &r)
	return actors.Buffer(ref), err
}

// alloc asks the device for a segment. If it may not wait, it makes an ordinary request and cancels that unless it is granted at
// once. TryAlloc would be simpler, but takes memory ahead of the requests that are waiting.
func (s *Spool) alloc(size int64, mayWait bool) (actors.Buffer, error) {
	isFar := isRemote(s.device.Config().Place)
	switch {
	case mayWait:
		s.uncleared = s.uncleared || s.device.BudgetName() != ""
		return s.dev.Alloc(s.ctx, int(size), append(slices.Clip(s.opts), actors.Uninitialized())...)
	case isFar && s.disk.Load() != nil: // without an answer, every segment would spill
		return s.tryAlloc(s.dev, size, s.opts)
	case isFar: // on another node, no answer comes at once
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

// nextSegment allocates the segment that follows the last one.
func (s *Spool) nextSegment(mayWait bool) (segment, error) {
	quarter := s.cursor.offset / 4 &^ (leastSegment - 1) // rounded down to a multiple of leastSegment
	size := min(max(quarter, leastSegment), mostSegment)
	inMemory := func(mayWait bool) (actors.Buffer, error) { return s.allocUpTo(size, mayWait) }
	return s.place(inMemory, leastSegment, size, mayWait)
}

// allocUpTo asks the device for size bytes, or for what the budget has left if that is less.
func (s *Spool) allocUpTo(size int64, mayWait bool) (actors.Buffer, error) {
	ceiling, err := s.ceiling()
	if err != nil {
		return actors.Buffer{}, err
	}
	held := s.cursor.offset - s.spilled
	size = min(size, ceiling-held)
	if size <= 0 {
		return actors.Buffer{}, outgrown(ceiling)
	}
	b, err := s.alloc(size, mayWait)
	if !errors.Is(err, core.ErrTooLarge) {
		return b, err
	}
	// A claim refuses what would take it above its most, and it may hold other buffers too. Ask for just what it has left.
	if stats, statsErr := s.dev.Stats(s.ctx); statsErr == nil && stats.Allocated < stats.Limit {
		return s.alloc(min(size, stats.Limit-stats.Allocated), mayWait)
	}
	return b, err
}

// copyOf allocates a copy of a segment that a Reader shares, and notes that the copy may be written in place.
func (s *Spool) copyOf(shared segment, mayWait bool) (segment, error) {
	size := int64(shared.Size())
	inMemory := func(mayWait bool) (actors.Buffer, error) { return s.alloc(size, mayWait) }
	own, err := s.place(inMemory, size, size, mayWait)
	if err != nil {
		return segment{}, err
	}
	// The bytes past the spool's size may be an earlier tenant's of the disk, and must not come into this budget's memory.
	inUse := int(min(size, s.Size()-shared.start))
	to, toErr := own.Slice(0, inUse)
	from, fromErr := shared.Slice(0, inUse)
	err = cmp.Or(toErr, fromErr)
	if err == nil {
		err = actors.Copy(s.ctx, to, from)
	}
	if err != nil {
		return segment{}, errors.Join(err, release(own.Buffer))
	}
	if s.copied == nil {
		s.copied = map[actors.Buffer]bool{}
	}
	s.copied[own.Buffer] = true
	return own, nil
}

// trim gives the unused end of the last segment back to the device, if that end is at least leastSegment or the whole segment.
func (s *Spool) trim() {
	c := &s.cursor
	c.mu.Lock()
	defer c.mu.Unlock() // mu may stay held: a Resize that shrinks never waits for room, and Close ends its wait for a link
	if len(c.segments) == 0 {
		return
	}
	last := &c.segments[len(c.segments)-1]
	if last.end()-c.size < leastSegment && last.start < c.size {
		return
	}
	s.spilled -= last.onDisk()
	last.Buffer, _ = last.Resize(s.ctx, int(c.size-last.start)) // if a Reader shares the buffer, this fails and returns it unchanged
	s.spilled += last.onDisk()
	if last.Size() == 0 {
		c.segments = c.segments[:len(c.segments)-1]
	}
}
