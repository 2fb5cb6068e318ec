package handle

import (
	"sync/atomic"

	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/request"
)

// Work is what one call has put on a stream. It pins its blocks until it has completed. If the memory of such a block is
// lent again before then, the Work is also the Step that the new holder must wait for.
type Work struct {
	Step
	Stream request.Stream
	// Number is its place in the stream's order, or 0 until it has one.
	Number atomic.Uint64
	// Clears says that the work zeroes new buffers. Every other use of those buffers waits for it, and fails if it fails.
	Clears bool
	// Failure is set before Done closes, if the work or earlier work on its stream has failed.
	Failure error
	// UseEvent calls use with the event behind the work, or gives errors.ErrUnsupported if there is none.
	UseEvent func(use func(devices.Event) error) error
	// IsReported is the stream's, and is set once the program has been told of the stream's failure.
	IsReported *atomic.Bool
}

// Pinner is an issuer whose blocks stream work can use.
type Pinner interface {
	// PinFor pins the blocks of live handles until EndWork, even if it fails. It gives the Pin of the first, and of each other that
	// has an After. They need no Release.
	PinFor(w *Work, refs []Ref, access Access) ([]Pin, error)
	// EndWork is for work that has completed, or failed with err.
	EndWork(w *Work, err error)
}

// Pinner gives the issuer of a local handle.
func (r Ref) Pinner() (Pinner, error) {
	if pinner, open := r.from.issuer().(Pinner); open {
		return pinner, nil
	}
	return nil, r.Check()
}

// SameIssuer reports whether two handles come from the same actor or link.
func (r Ref) SameIssuer(other Ref) bool { return r.from == other.from }
