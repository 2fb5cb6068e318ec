package bufferio

import (
	"cmp"
	"context"
	"io"
	"slices"
	"sync/atomic"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/internal/handle"
)

// A new segment has a quarter of the bytes so far, within these bounds. So that much is the most that is unused.
const leastSegment, mostSegment = 64 << 10, 4 << 20

// Spool is a file in memory, with one offset for reading and writing. It is in segments, so growing copies nothing, and it
// wastes at most a quarter of its size plus 64 KiB. It is safe for any number of goroutines.
//
// A spool holds segments while it waits for the next, so give it a claim. Its last segment shrinks to what that has left.
type Spool struct {
	cursor cursor
	ctx    context.Context
	cancel context.CancelFunc
	dev    *actors.Device
	opts   []actors.AllocOption

	// Readers share the segments. While one is open, a write below shared replaces its segment by a copy.
	readers atomic.Int64
	shared  int64
	copied  map[actors.Buffer]bool // since the last NewReader
}

// NewSpool makes an empty spool, which the caller must Close. A write waits for room until ctx ends, and has the errors of
// dev.Alloc. The options apply to each segment.
func NewSpool(ctx context.Context, dev *actors.Device, opts ...actors.AllocOption) *Spool {
	s := &Spool{dev: dev, opts: append(slices.Clone(opts), actors.Growable(0))}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// Read implements io.Reader.
func (s *Spool) Read(p []byte) (int, error) { return s.cursor.read(p) }

// ReadAt implements io.ReaderAt.
func (s *Spool) ReadAt(p []byte, offset int64) (int, error) { return s.cursor.readAt(p, offset) }

// Seek implements io.Seeker.
func (s *Spool) Seek(offset int64, whence int) (int64, error) { return s.cursor.seek(offset, whence) }

// WriteTo implements io.WriterTo. Host memory goes to w as it is, with no copy between.
func (s *Spool) WriteTo(w io.Writer) (int64, error) { return s.cursor.writeRestTo(w) }

// Size gives the length of all the bytes, wherever the offset is.
func (s *Spool) Size() int64 {
	size, _ := s.cursor.length() // it stays after Close
	return size
}

// Write implements io.Writer. As in a file, a write past the end leaves zeros before it.
func (s *Spool) Write(p []byte) (int, error) {
	s.cursor.turn.Lock()
	defer s.cursor.turn.Unlock()
	if _, err := s.cursor.length(); err != nil || len(p) == 0 {
		return 0, err
	}
	if err := s.fillGap(); err != nil {
		return 0, err
	}
	return s.write(p)
}

func (s *Spool) write(p []byte) (done int, err error) {
	for done < len(p) {
		room, err := s.room(true)
		if err != nil {
			return done, s.cause(err)
		}
		n, err := room.buffer.WriteAt(p[done:][:min(room.size, int64(len(p)-done))], room.offset)
		s.advance(n)
		done += n
		if err != nil {
			return done, s.cause(err)
		}
	}
	return done, nil
}

var zeros [leastSegment]byte

// fillGap writes zeros from the end to the offset.
func (s *Spool) fillGap() (err error) {
	c, offset := &s.cursor, s.cursor.offset
	if offset > s.Size() {
		ceiling, err := s.ceiling()
		if err != nil || offset > ceiling {
			return cmp.Or(err, outgrown(ceiling))
		}
	}
	for c.offset = min(s.Size(), offset); c.offset < offset && err == nil; {
		_, err = s.write(zeros[:min(offset-c.offset, int64(len(zeros)))])
	}
	c.offset = offset
	return err
}

// ReadFrom implements io.ReaderFrom. r fills host memory directly, with no copy between. At the end, most of what the last segment
// has to spare goes back.
func (s *Spool) ReadFrom(r io.Reader) (total int64, err error) {
	s.cursor.turn.Lock()
	defer s.cursor.turn.Unlock()
	var bounce []byte
	for err == nil {
		var n int
		n, err = s.readOnce(r, &bounce)
		total += int64(n)
	}
	s.trim()
	if err == io.EOF { //nolint:errorlint // as io.Reader has it
		return total, nil
	}
	return total, s.cause(err)
}

func (s *Spool) readOnce(r io.Reader, bounce *[]byte) (int, error) {
	if s.cursor.offset <= s.Size() {
		room, err := s.room(false)
		if err == nil {
			n, err := room.withBytes(handle.ToWrite, bounce, func(bytes []byte) (int, error) {
				if s.cursor.offset < s.Size() {
					return readOver(r, bytes)
				}
				return r.Read(bytes)
			})
			s.advance(n)
			return n, err
		}
	}
	// Neither wait nor fail for room, nor fill a gap, only to find that r is at its end.
	var first [1]byte
	n, err := r.Read(first[:])
	if n == 0 {
		return 0, err
	}
	if err := s.fillGap(); err != nil {
		return 0, err
	}
	n, writeErr := s.write(first[:])
	return n, cmp.Or(writeErr, err)
}

// readOver is for bytes that are in use, since a reader may scribble on more than it fills.
func readOver(r io.Reader, bytes []byte) (int, error) {
	apart := make([]byte, min(len(bytes), leastSegment))
	n, err := r.Read(apart)
	return copy(bytes, apart[:n]), err
}

// NewReader makes a reader of the bytes that are there now, which the caller must Close. It outlives the spool, and sees no later
// write. It waits for a write that is in progress.
func (s *Spool) NewReader() (*Reader, error) {
	c := &s.cursor
	c.turn.Lock()
	defer c.turn.Unlock()
	c.mu.Lock()
	segments, size, closed := slices.Clone(c.segments), c.size, c.closed
	c.mu.Unlock()
	if closed {
		return nil, errClosed
	}
	r, err := newReader(segments, size)
	if err != nil {
		return nil, s.cause(err)
	}
	s.shared, s.copied, r.readers = size, nil, &s.readers
	s.readers.Add(1)
	return r, nil
}

// Close frees the segments and ends a write's wait for room. It may be called again. Later calls match core.ErrClosed and
// fs.ErrClosed.
func (s *Spool) Close() error {
	_, err := s.cursor.close()
	s.cancel()
	return err
}

// cause blames Close for whatever it has made fail.
func (s *Spool) cause(err error) error {
	_, closed := s.cursor.length()
	return cmp.Or(closed, err)
}
