package bufferio

import (
	"errors"
	"io"
	"sync/atomic"

	"github.com/allot/allot/actors"
)

// Reader reads buffers on any device, through handles of its own. It is safe for any number of goroutines, and so as the body of
// a request, which net/http may read and close after the call has returned.
type Reader struct {
	cursor  cursor
	readers *atomic.Int64 // of its spool, or nil
}

// NewReader makes a reader of b, which the caller must Close; b itself may be freed at once. Its errors are those of b.Retain.
func NewReader(b actors.Buffer) (*Reader, error) {
	return newReader([]segment{{Buffer: b}}, int64(b.Size()))
}

func newReader(segments []segment, size int64) (*Reader, error) {
	r := new(Reader)
	r.cursor.size = size
	for _, s := range segments {
		own, err := s.Retain()
		if err != nil {
			return nil, errors.Join(err, r.Close())
		}
		r.cursor.segments = append(r.cursor.segments, segment{own, s.start})
	}
	return r, nil
}

// Read implements io.Reader.
func (r *Reader) Read(p []byte) (int, error) { return r.cursor.read(p) }

// ReadAt implements io.ReaderAt.
func (r *Reader) ReadAt(p []byte, offset int64) (int, error) { return r.cursor.readAt(p, offset) }

// Seek implements io.Seeker.
func (r *Reader) Seek(offset int64, whence int) (int64, error) { return r.cursor.seek(offset, whence) }

// WriteTo implements io.WriterTo. Host memory goes to w as it is, with no copy between.
func (r *Reader) WriteTo(w io.Writer) (int64, error) { return r.cursor.writeRestTo(w) }

// Size gives the length of all the bytes, wherever the offset is.
func (r *Reader) Size() int64 {
	size, _ := r.cursor.length() // it stays after Close
	return size
}

// Close frees the handles, and waits for no read. It may be called again. Later reads match core.ErrClosed and fs.ErrClosed.
func (r *Reader) Close() error {
	first, err := r.cursor.close()
	if first && r.readers != nil {
		r.readers.Add(-1)
	}
	return err
}
