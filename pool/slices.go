package pool

import "github.com/allot/allot/internal/handle"

// Slices lends a Pool's buffers through the interface httputil.BufferPool. It is safe for any number of goroutines. A nil or zero
// Slices has no size, so its Get gives nil.
type Slices struct {
	pool *Pool
	lent handle.BySlice
}

// Slices gives the pool's buffers as plain slices, which are not checked: do not use one after Put.
func (p *Pool) Slices() *Slices {
	if p == nil {
		return nil
	}
	return p.slices
}

// Get gives a slice of the pool's Size, which the caller must Put. It never waits for room, because it has no context to end a
// wait. If the pool is exhausted or closed, or the CPU cannot address its memory, the slice is on the Go heap, outside the budget.
func (s *Slices) Get() []byte {
	if s == nil || s.pool == nil {
		return nil
	}
	if buffer, err := s.pool.TryRequest(); err == nil {
		if p, err := s.lent.Keep(handle.Ref(buffer)); err == nil { // Keep frees a buffer whose bytes it cannot give
			return p
		}
	}
	return make([]byte, s.pool.buffers.cfg.Size)
}

// Put takes back a slice from Get, however much it was shortened at its end, and returns its buffer to the pool. Any other
// slice, such as one that Get took from the Go heap, is left to the garbage collector.
func (s *Slices) Put(p []byte) {
	if s != nil {
		s.lent.Free(p)
	}
}
