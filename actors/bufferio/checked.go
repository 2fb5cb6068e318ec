package bufferio

// A count from a user's io.Reader or io.Writer becomes an offset, a size and the bound of a slice here. A wrong count would
// panic, or show bytes that nobody wrote. So every call of a user's Read or Write goes through one of this file's two types.

import (
	"fmt"
	"io"

	"github.com/allot/allot/core"
)

// A reader that returns 0, nil this many times in a row is taken to be stuck. Package bufio has the same bound.
const mostEmptyReads = 100

// A checkedReader returns a count within its slice, and never 0 without an error.
type checkedReader struct{ from io.Reader }

func (r checkedReader) Read(p []byte) (int, error) {
	for range mostEmptyReads {
		n, err := r.from.Read(p)
		if n < 0 || n > len(p) {
			return 0, fmt.Errorf("%w: a %T says that it read %d bytes into a slice of %d", core.ErrInvalid, r.from, n, len(p))
		}
		if n > 0 || err != nil {
			return n, err
		}
	}
	return 0, io.ErrNoProgress
}

// A checkedWriter returns a count within its slice, and never a short count without an error.
type checkedWriter struct{ to io.Writer }

func (w checkedWriter) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	if n < 0 || n > len(p) {
		return 0, fmt.Errorf("%w: a %T says that it wrote %d bytes of a slice of %d", core.ErrInvalid, w.to, n, len(p))
	}
	if n < len(p) && err == nil {
		return n, io.ErrShortWrite
	}
	return n, err
}
