package pool

import (
	"context"

	"github.com/allot/allot/internal/handle"
)

// Slices is a Pool as httputil.BufferPool has it. It is safe for any number of goroutines.
type Slices struct {
	pool *Pool
	lent handle.BySlice
}

// Slices gives the pool's buffers as plain slices, which are not checked: do not use one after Put.
func (p *Pool) Slices() *Slices { return p.slices }

// Get waits for a buffer, which the caller must Put. It gives nil where Request or Bytes would give an error, as after Close;
// httputil.ReverseProxy then makes a slice of its own.
func (s *Slices) Get() []byte {
	buffer, err := s.pool.Request(context.Background())
	if err != nil {
		return nil
	}
	p, _ := s.lent.Keep(handle.Ref(buffer)) // nil with an error
	return p
}

// Put takes back a slice from Get, however much it was shortened at its end, and ignores any other.
func (s *Slices) Put(p []byte) { s.lent.Free(p) }
