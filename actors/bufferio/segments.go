// Package bufferio gives buffers the interfaces of package io: a Reader for bytes that are in a buffer, and a Spool for bytes
// whose length is not known ahead. NewRequest sends a Reader with net/http.
//
// A nil argument, and a Reader or Spool that is nil or zero, give core.ErrInvalid.
package bufferio

// This file has what a Reader and a Spool share: a row of buffers, the segments, that reads as one run of bytes.
//
// The problem: Close may come at any time from another goroutine, as it does from net/http. It must not wait for a slow
// io.Writer or for memory, and it must not take memory from under a read.
//
// The rule: contents.mu guards only the list of segments, and is never held while bytes move or a request waits for room. A read
// looks up one segment under the lock, and then pins that segment's buffer. The device reuses a freed buffer only after its
// last pin is released.
//
// Example: with segments [0, 64K) and [64K, 128K), a WriteTo from offset 60K pins the first and hands 4K to its writer. Close
// now frees both segments and returns. The writer's 4K stay valid until it returns, and the next look-up gives errClosed.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/transfer"
)

var (
	errClosed = fmt.Errorf("%w: %w", core.ErrClosed, fs.ErrClosed)
	errZero   = fmt.Errorf("%w: the Reader or Spool is nil or zero, or the spool's context or device is", core.ErrInvalid)
)

// A segment is a buffer, and the offset of its first byte in the whole.
type segment struct {
	actors.Buffer
	start   int64
	spilled bool // the buffer is from the disk of Spool.SpillTo
}

func (s segment) end() int64 { return s.start + int64(s.Size()) }

// contents is a run of bytes that is stored in a row of segments.
type contents struct {
	mu       sync.Mutex
	segments []segment
	size     int64 // the bytes in use, which may end before the last segment does; close leaves it as it is
	made     bool  // by a constructor, so false in a zero Reader or Spool; it never changes
	closed   atomic.Bool
}

func (c *contents) length() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.size
}

// check returns the reason why the contents cannot be used, or nil.
func (c *contents) check() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.checkLocked()
}

func (c *contents) checkLocked() error {
	switch {
	case !c.made:
		return errZero
	case c.closed.Load():
		return errClosed
	}
	return nil
}

// cause returns errClosed if the contents have been closed, and otherwise err. A Close during a call makes that call fail with
// core.ErrFreed or context.Canceled, neither of which would tell the user why.
func (c *contents) cause(err error) error { return cmp.Or(c.check(), err) }

// index returns the number of the segment that holds offset, or len(c.segments) if none does. The caller holds mu.
func (c *contents) index(offset int64) int {
	return sort.Search(len(c.segments), func(i int) bool { return c.segments[i].end() > offset })
}

// A part is a range of one buffer.
type part struct {
	buffer       actors.Buffer
	offset, size int64
}

// partAt returns the bytes in use from offset to the end of its segment, or io.EOF if offset is at or past the size.
func (c *contents) partAt(offset int64) (part, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch err := c.checkLocked(); {
	case err != nil:
		return part{}, err
	case offset < 0:
		return part{}, fmt.Errorf("%w: offset %d is negative", core.ErrInvalid, offset)
	case offset >= c.size:
		return part{}, io.EOF
	}
	s := c.segments[c.index(offset)]
	return part{s.Buffer, offset - s.start, min(s.end(), c.size) - offset}, nil
}

// eachPart calls read with each part from offset on, and with the count of bytes before that part. It stops when read has taken
// limit bytes or fails, or with io.EOF at the end of the contents.
func (c *contents) eachPart(offset, limit int64, read func(p part, done int64) (int, error)) (done int64, err error) {
	for done < limit && err == nil {
		var p part
		p, err = c.partAt(offset + done)
		if err != nil {
			break
		}
		p.size = min(p.size, limit-done)
		var n int
		n, err = read(p, done)
		done += int64(n)
		// The segment may have been freed between the look-up and the pin. If Close did that, nowErr says so. If a write
		// replaced the segment by a copy, nowErr is nil and the loop goes on in the copy.
		if now, nowErr := c.partAt(offset + done); errors.Is(err, core.ErrFreed) && now.buffer != p.buffer {
			err = nowErr
		}
	}
	return done, err
}

func (c *contents) readAt(into []byte, offset int64) (int, error) {
	if _, err := c.partAt(offset); len(into) == 0 && !errors.Is(err, io.EOF) {
		return 0, err
	}
	n, err := c.eachPart(offset, int64(len(into)), func(p part, done int64) (int, error) {
		return p.buffer.ReadAt(into[done:][:p.size], p.offset)
	})
	return int(n), err
}

// pin opens the part once earlier work on it is done, for the caller to Release.
func (p part) pin(ctx context.Context, access handle.Access) (handle.Pin, error) {
	pin, err := handle.PinPartWithin(ctx, handle.Ref(p.buffer), p.offset, int(p.size), access)
	if err != nil {
		return handle.Pin{}, err
	}
	if err := pin.Wait(ctx); err != nil {
		pin.Release()
		return handle.Pin{}, err
	}
	return pin, nil
}

// write stores as many of the bytes as fit in the part.
func (p part) write(ctx context.Context, bytes []byte) (int, error) {
	p.size = min(p.size, int64(len(bytes)))
	pin, err := p.pin(ctx, handle.ToWrite)
	if err != nil {
		return 0, err
	}
	defer pin.Release()
	if err := transfer.Write(ctx, pin.Region, bytes[:p.size]); err != nil {
		return 0, err
	}
	return int(p.size), nil
}

// withBytes pins the part, and calls use with a slice to read (ToRead) or to fill (ToWrite). If the CPU can address the part, the
// slice is the part's own memory. Otherwise it is the bounce buffer, which may stand in for only the part's first bytes.
// The count that use returns must lie within the slice.
func (p part) withBytes(ctx context.Context, access handle.Access, bounce *bounce, use func([]byte) (int, error)) (int, error) {
	pin, err := p.pin(ctx, access)
	if err != nil {
		return 0, err
	}
	defer pin.Release()
	if bytes, host := pin.Bytes(); host {
		return use(bytes)
	}
	staged := bounce.upTo(p.size)
	if access == handle.ToRead {
		if err := transfer.Read(ctx, staged, pin.Region); err != nil {
			return 0, err
		}
		return use(staged)
	}
	n, err := use(staged)
	if writeErr := transfer.Write(ctx, pin.Region, staged[:n]); writeErr != nil {
		return 0, writeErr
	}
	return n, err
}

// markClosed makes all calls fail from now on, and reports whether it is the first to do so. That one must call freeAll.
func (c *contents) markClosed() (first bool) { return c.made && !c.closed.Swap(true) }

func (c *contents) freeAll() (err error) {
	c.mu.Lock()
	segments := c.segments
	c.segments = nil
	c.mu.Unlock()
	for _, s := range segments {
		err = cmp.Or(err, s.Free())
	}
	return err
}

// A cursor is contents with an offset, as an open file has. A call that uses the offset holds turn from its start to its end,
// also while it waits. Close and ReadAt need no offset, so such a call never holds them up. Lock turn before mu.
type cursor struct {
	contents
	turn   sync.Mutex
	offset int64
}

func (c *cursor) read(p []byte) (int, error) {
	c.turn.Lock()
	defer c.turn.Unlock()
	n, err := c.readAt(p, c.offset)
	c.offset += int64(n)
	if n > 0 && errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

func (c *cursor) writeTo(w io.Writer) (int64, error) {
	if w == nil {
		return 0, fmt.Errorf("%w: the io.Writer is nil", core.ErrInvalid)
	}
	c.turn.Lock()
	defer c.turn.Unlock()
	var bounce bounce
	defer bounce.release()
	var writeErr error
	n, err := c.eachPart(c.offset, math.MaxInt64, func(p part, _ int64) (n int, _ error) {
		n, writeErr = p.withBytes(context.Background(), handle.ToRead, &bounce, checkedWriter{w}.Write)
		return n, writeErr
	})
	c.offset += n
	if errors.Is(err, io.EOF) && !errors.Is(writeErr, io.EOF) { // the end of the contents is no failure, but an io.EOF from w is
		return n, nil
	}
	return n, err
}

func (c *cursor) seek(offset int64, whence int) (int64, error) {
	c.turn.Lock()
	defer c.turn.Unlock()
	switch err := c.check(); {
	case err != nil:
		return 0, err
	case whence == io.SeekCurrent:
		offset += c.offset
	case whence == io.SeekEnd:
		offset += c.length()
	case whence != io.SeekStart:
		return 0, fmt.Errorf("%w: whence is %d", core.ErrInvalid, whence)
	}
	if offset < 0 {
		return 0, fmt.Errorf("%w: offset %d is negative", core.ErrInvalid, offset)
	}
	c.offset = offset
	return offset, nil
}
