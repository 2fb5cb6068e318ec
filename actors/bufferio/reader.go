package bufferio

import (
	"errors"
	"io"
	"slices"
	"sync/atomic"

	"github.com/allot/allot/actors"
)

// Reader reads a buffer or a Spool on any device. It has handles of its own, so its bytes stay until its Close, whoever else
// frees them. It is safe for any number of goroutines. To send it with net/http, use NewRequest.
type Reader struct {
	cursor  cursor
	readers *atomic.Int64 // the count of open readers of the spool that the bytes came from, or nil
}

// NewReader makes a reader of b, which the caller must Close; b itself may be freed at once. Its errors are those of b.Retain.
func NewReader(b actors.Buffer) (*Reader, error) {
	whole := contents{segments: []segment{{Buffer: b}}, size: int64(b.Size()), made: true}
	return whole.newReader(nil)
}

// newReader makes a reader with a new handle for each of the present segments. Unless readers is nil, it counts the new reader
// until that is closed.
func (c *contents) newReader(readers *atomic.Int64) (*Reader, error) {
	c.mu.Lock()
	segments, size, err := slices.Clone(c.segments), c.size, c.checkLocked()
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	r := &Reader{readers: readers}
	r.cursor.size, r.cursor.made = size, true
	// Count first. If c is another Reader and is closed meanwhile, the spool must not see a moment with no readers, in which
	// it would overwrite the shared segments.
	if readers != nil {
		readers.Add(1)
	}
	for _, s := range segments {
		own, err := s.Retain()
		if err != nil {
			return nil, c.cause(errors.Join(err, r.Close()))
		}
		r.cursor.segments = append(r.cursor.segments, segment{own, s.start, s.spilled})
	}
	return r, nil
}

// file returns the reader's cursor. For a nil Reader that is a zero cursor, whose calls give errZero.
func (r *Reader) file() *cursor {
	if r == nil {
		return new(cursor)
	}
	return &r.cursor
}

// Read implements io.Reader.
func (r *Reader) Read(p []byte) (int, error) { return r.file().read(p) }

// ReadAt implements io.ReaderAt.
func (r *Reader) ReadAt(p []byte, offset int64) (int, error) { return r.file().readAt(p, offset) }

// Seek implements io.Seeker.
func (r *Reader) Seek(offset int64, whence int) (int64, error) { return r.file().seek(offset, whence) }

// WriteTo implements io.WriterTo. Host memory goes to w as it is, with no copy between. A count from w that is negative, or
// larger than the slice that w was given, is core.ErrInvalid.
func (r *Reader) WriteTo(w io.Writer) (int64, error) { return r.file().writeTo(w) }

// Size gives the length of all the bytes, wherever the offset is, and also after Close.
func (r *Reader) Size() int64 { return r.file().length() }

// Close frees the handles, and waits for no read. It may be called again. Later reads match core.ErrClosed and fs.ErrClosed.
func (r *Reader) Close() error {
	if !r.file().markClosed() {
		return nil
	}
	err := r.cursor.freeAll()
	if r.readers != nil {
		r.readers.Add(-1)
	}
	return err
}
