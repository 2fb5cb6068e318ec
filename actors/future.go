package actors

import "github.com/allot/allot/internal/handle"

// Future is a request for a buffer that may still be waiting. It holds no goroutine. Call Result or Cancel;
// `defer f.Cancel()` is always safe. Its methods are safe for any number of goroutines.
type Future handle.Future

// Done is closed once the request is answered.
func (f *Future) Done() <-chan struct{} { return (*handle.Future)(f).Done() }

// Result blocks for the answer, which is the same on every call: a buffer to Free once, or an error as from Alloc. It
// matches context.Canceled once Cancel has won.
func (f *Future) Result() (Buffer, error) {
	ref, err := (*handle.Future)(f).Result()
	return Buffer(ref), err
}

// Cancel withdraws the request, and frees a grant that Result has not handed out. It does not wait for room.
func (f *Future) Cancel() { (*handle.Future)(f).Cancel() }
