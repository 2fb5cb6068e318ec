// Package bufferio gives buffers the interfaces of package io: a Reader for bytes that are in a buffer, and a Spool for bytes
// whose length is not known ahead.
package bufferio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"sort"
	"sync"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/transfer"
)

var errClosed = fmt.Errorf("%w: %w", core.ErrClosed, fs.ErrClosed)

// For a device that the CPU cannot address, bytes pass through the Go heap in parts of this size.
const bounceSize = 1 << 20

// A segment is a buffer, and the offset of its first byte in the whole.
type segment struct {
	actors.Buffer
	start int64
}

func (s segment) end() int64 { return s.start + int64(s.Size()) }

// contents is bytes in a row of segments. Its lock is never held while bytes move or memory is waited for, so close does not wait:
// a buffer that is freed under a copy stays until that has ended.
type contents struct {
	mu       sync.Mutex
	segments []segment
	size     int64
	closed   bool
}

func (c *contents) length() (size int64, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		err = errClosed
	}
	return c.size, err
}

// index finds the segment that has an offset. It is len(c.segments) if there is none.
func (c *contents) index(offset int64) int {
	return sort.Search(len(c.segments), func(i int) bool { return c.segments[i].end() > offset })
}

// A part is a range of one buffer.
type part struct {
	buffer       actors.Buffer
	offset, size int64
}

// partAt gives the bytes from an offset to the end of its segment, or io.EOF.
func (c *contents) partAt(offset int64) (part, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closed:
		return part{}, errClosed
	case offset < 0:
		return part{}, fmt.Errorf("%w: offset %d is negative", core.ErrInvalid, offset)
	case offset >= c.size:
		return part{}, io.EOF
	}
	s := c.segments[c.index(offset)]
	return part{s.Buffer, offset - s.start, min(s.end(), c.size) - offset}, nil
}

// readFrom calls read with each part from an offset on, until that has taken limit bytes or gives an error.
func (c *contents) readFrom(offset, limit int64, read func(p part, done int64) (int, error)) (done int64, err error) {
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
		if now, nowErr := c.partAt(offset + done); errors.Is(err, core.ErrFreed) && now.buffer != p.buffer {
			err = nowErr // it was closed, or a write has replaced the segment
		}
	}
	return done, err
}

func (c *contents) readAt(into []byte, offset int64) (int, error) {
	if _, err := c.partAt(offset); len(into) == 0 && !errors.Is(err, io.EOF) {
		return 0, err
	}
	n, err := c.readFrom(offset, int64(len(into)), func(p part, done int64) (int, error) {
		return p.buffer.ReadAt(into[done:][:p.size], p.offset)
	})
	return int(n), err
}

func (c *contents) writeTo(w io.Writer, offset int64) (int64, error) {
	var bounce []byte
	atEnd := true
	n, err := c.readFrom(offset, math.MaxInt64, func(p part, _ int64) (int, error) {
		n, err := p.withBytes(handle.ToRead, &bounce, func(bytes []byte) (int, error) {
			n, err := w.Write(bytes)
			if n < len(bytes) {
				err = cmp.Or(err, io.ErrShortWrite)
			}
			return n, err
		})
		atEnd = !errors.Is(err, io.EOF) // that would be the writer's own
		return n, err
	})
	if atEnd && errors.Is(err, io.EOF) {
		err = nil
	}
	return n, err
}

// withBytes has use read or fill the start of a part: its very memory, pinned meanwhile, if the CPU can address that.
func (p part) withBytes(access handle.Access, bounce *[]byte, use func([]byte) (int, error)) (int, error) {
	pin, err := handle.PinPart(handle.Ref(p.buffer), p.offset, int(p.size), access)
	if err != nil {
		return 0, err
	}
	defer pin.Release()
	if err := pin.Wait(context.Background()); err != nil {
		return 0, err
	}
	if bytes, host := pin.Bytes(); host {
		return use(bytes)
	}
	size := int(min(p.size, bounceSize))
	*bounce = slices.Grow((*bounce)[:0], size)[:size]
	if access == handle.ToRead {
		if err := transfer.Read(context.Background(), *bounce, pin.Region); err != nil {
			return 0, err
		}
		return use(*bounce)
	}
	n, err := use(*bounce)
	if writeErr := transfer.Write(context.Background(), pin.Region, (*bounce)[:n]); writeErr != nil {
		return 0, writeErr
	}
	return n, err
}

// close reports whether it was the first.
func (c *contents) close() (first bool, err error) {
	c.mu.Lock()
	segments, first := c.segments, !c.closed
	c.segments, c.closed = nil, true
	c.mu.Unlock()
	for _, s := range segments {
		err = cmp.Or(err, s.Free())
	}
	return first, err
}

// A cursor is contents with an offset. Calls that use the offset take turns.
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

func (c *cursor) writeRestTo(w io.Writer) (int64, error) {
	c.turn.Lock()
	defer c.turn.Unlock()
	n, err := c.writeTo(w, c.offset)
	c.offset += n
	return n, err
}

func (c *cursor) seek(offset int64, whence int) (int64, error) {
	c.turn.Lock()
	defer c.turn.Unlock()
	size, err := c.length()
	switch {
	case err != nil:
		return 0, err
	case whence == io.SeekCurrent:
		offset += c.offset
	case whence == io.SeekEnd:
		offset += size
	case whence != io.SeekStart:
		return 0, fmt.Errorf("%w: whence is %d", core.ErrInvalid, whence)
	}
	if offset < 0 {
		return 0, fmt.Errorf("%w: offset %d is negative", core.ErrInvalid, offset)
	}
	c.offset = offset
	return offset, nil
}
