package bufferio

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/backend"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/shell"
)

// A new segment is a quarter as large as the spool so far, within these bounds. Only the last segment has unused bytes, so this
// also bounds the waste.
const leastSegment, mostSegment = 64 << 10, 4 << 20

// Spool is a file in memory, with one offset for reading and writing. It is stored in segments, so growing copies
// nothing, and it wastes at most a quarter of its size plus 64 KiB. It is safe for any number of goroutines.
//
// A spool holds segments while it waits for the next, so give it a claim. If the claim has less left than a whole segment, the
// spool asks for just what is left. With SpillTo, what does not fit goes to a disk.
type Spool struct {
	cursor cursor
	ctx    context.Context
	cancel context.CancelFunc // ends ctx at Close, and with it a write's wait for room or for a link
	dev    *actors.Device
	device backend.Backend // of dev
	opts   []actors.AllocOption
	// uncleared says that the last segment may hold another budget's bytes past the size. A Write shows those to nobody, so it spares
	// itself their clearing. ReadFrom hands them to a reader, and must clear them first.
	uncleared bool

	disk    atomic.Pointer[actors.Device] // of SpillTo, or nil
	spilled int64                         // the size of the segments that are on a disk

	// These say which segments a write must copy first, because a Reader shares them. room.go has the rule.
	readers atomic.Int64           // the open Readers, those of requests included
	shared  int64                  // the size at the last NewReader; no Reader sees a byte from here on
	copied  map[actors.Buffer]bool // the copies made since the last NewReader, which no Reader shares
}

// NewSpool makes an empty spool, which the caller must Close. A write waits for room until ctx ends, and has the errors of
// dev.Alloc. A write to another node ends with ctx too; reads never do. The options apply to each segment. If ctx is nil, or dev is
// nil or zero, the spool's calls give core.ErrInvalid.
func NewSpool(ctx context.Context, dev *actors.Device, opts ...actors.AllocOption) *Spool {
	device, err := (*shell.Front)(dev).Backend()
	if ctx == nil || err != nil {
		return new(Spool)
	}
	s := &Spool{dev: dev, device: device, opts: slices.Concat(opts, []actors.AllocOption{actors.Growable(0)})}
	s.cursor.made = true
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// file returns the spool's cursor. For a nil Spool that is a zero cursor, whose calls give errZero.
func (s *Spool) file() *cursor {
	if s == nil {
		return new(cursor)
	}
	return &s.cursor
}

// Read implements io.Reader.
func (s *Spool) Read(p []byte) (int, error) { return s.file().read(p) }

// ReadAt implements io.ReaderAt.
func (s *Spool) ReadAt(p []byte, offset int64) (int, error) { return s.file().readAt(p, offset) }

// Seek implements io.Seeker.
func (s *Spool) Seek(offset int64, whence int) (int64, error) { return s.file().seek(offset, whence) }

// WriteTo implements io.WriterTo. Host memory goes to w as it is, with no copy between. A count from w that is negative, or
// larger than the slice that w was given, is core.ErrInvalid.
func (s *Spool) WriteTo(w io.Writer) (int64, error) { return s.file().writeTo(w) }

// Size gives the length of all the bytes, wherever the offset is, and also after Close.
func (s *Spool) Size() int64 { return s.file().length() }

// Write implements io.Writer. As in a file, a write past the end leaves zeros before it.
func (s *Spool) Write(p []byte) (int, error) {
	if err := s.file().check(); err != nil || len(p) == 0 {
		return 0, err
	}
	s.cursor.turn.Lock()
	defer s.cursor.turn.Unlock()
	if err := s.fillGap(); err != nil {
		return 0, err
	}
	return s.write(p)
}

// write stores p at the offset, which must not be past the size, and waits for room. The caller holds the cursor's turn.
func (s *Spool) write(p []byte) (done int, err error) {
	for done < len(p) {
		room, err := s.room(true)
		if err != nil {
			return done, s.cursor.cause(err)
		}
		n, err := room.write(s.contextFor(room.buffer), p[done:])
		s.advance(n)
		done += n
		if err != nil {
			return done, s.cursor.cause(err)
		}
	}
	return done, nil
}

// contextFor gives the context of a write to a segment. Only one to another node can stall, so a local one need not fail.
func (s *Spool) contextFor(b actors.Buffer) context.Context {
	if isRemote(b.Place()) {
		return s.ctx
	}
	return context.Background()
}

func isRemote(place core.Place) bool { return place.Node != "" }

var zeros [leastSegment]byte

// fillGap writes zeros from the end of the spool to the offset, if a Seek has gone past the end. It refuses an offset beyond the
// budget before it allocates anything.
func (s *Spool) fillGap() (err error) {
	c, offset := &s.cursor, s.cursor.offset
	if offset > s.Size() {
		ceiling, err := s.ceiling()
		if err != nil {
			return err
		}
		ceiling += s.spilled + s.diskCeiling()
		if offset > ceiling {
			return outgrown(ceiling)
		}
	}
	for c.offset = min(s.Size(), offset); c.offset < offset && err == nil; {
		_, err = s.write(zeros[:min(offset-c.offset, int64(len(zeros)))])
	}
	c.offset = offset
	return err
}

// ReadFrom implements io.ReaderFrom. r fills host memory directly, with no copy between. At the end, most of the last segment's
// unused bytes go back to the device.
//
// A count from r that is negative, or larger than the slice that r was given, is core.ErrInvalid and adds nothing to the spool.
// A hundred reads in a row with neither bytes nor an error are io.ErrNoProgress.
func (s *Spool) ReadFrom(r io.Reader) (total int64, err error) {
	if r == nil {
		return 0, fmt.Errorf("%w: the io.Reader is nil", core.ErrInvalid)
	}
	if err := s.file().check(); err != nil {
		return 0, err
	}
	s.cursor.turn.Lock()
	defer s.cursor.turn.Unlock()
	var bounce bounce
	defer bounce.release()
	for err == nil {
		var n int
		n, err = s.readOnce(checkedReader{r}, &bounce)
		total += int64(n)
	}
	s.trim()
	if err == io.EOF { //nolint:errorlint // io.Reader promises io.EOF itself, and a wrapped one is a failure
		return total, nil
	}
	return total, s.cursor.cause(err)
}

// readOnce stores the bytes of one Read at the offset.
func (s *Spool) readOnce(r checkedReader, bounce *bounce) (int, error) {
	if s.cursor.offset <= s.Size() {
		room, err := s.room(false)
		if err == nil {
			n, err := room.withBytes(s.contextFor(room.buffer), handle.ToWrite, bounce, func(bytes []byte) (int, error) {
				if s.cursor.offset < s.Size() {
					return readOver(r, bytes)
				}
				// bytes is all the rest of the segment, unless it is bounce. Then the rest stays as it is, but nobody can see
				// it: no reader is handed that segment, and copyOf takes only the bytes in use.
				if s.uncleared {
					clear(bytes)
					s.uncleared = false
				}
				return r.Read(bytes)
			})
			s.advance(n)
			return n, err
		}
	}
	// There is no room at once, or a gap lies before the offset. But r may be at its end, and then the spool should neither
	// wait, fail nor grow. So read one byte first, and make room only if that byte comes.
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

// readOver reads over bytes that the spool already holds. It goes through a scratch slice, because a reader may scribble on all
// of the slice that it is given, and the bytes after its count must survive.
func readOver(r checkedReader, bytes []byte) (int, error) {
	apart := make([]byte, min(len(bytes), leastSegment))
	n, err := r.Read(apart)
	return copy(bytes, apart[:n]), err
}

// NewReader makes a reader of the bytes that are there now, which the caller must Close. It outlives the spool, and sees no later
// write. It waits for a write that is in progress.
func (s *Spool) NewReader() (*Reader, error) {
	if err := s.file().check(); err != nil {
		return nil, err
	}
	s.cursor.turn.Lock()
	defer s.cursor.turn.Unlock()
	r, err := s.cursor.newReader(&s.readers)
	if err != nil {
		return nil, err
	}
	s.shared, s.copied = r.Size(), nil
	return r, nil
}

// Close frees the segments and ends a write's wait for room. It may be called again. Later calls match core.ErrClosed and
// fs.ErrClosed.
func (s *Spool) Close() error {
	if !s.file().markClosed() {
		return nil
	}
	s.cancel() // first, since the frees may wait for a stalled link
	return s.cursor.freeAll()
}
