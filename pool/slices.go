package pool

import (
	"context"
	"sync"
	"unsafe"

	"github.com/allot/allot/actors"
)

// Slices is a Pool as httputil.BufferPool has it. It is safe for any number of goroutines.
type Slices struct {
	pool *Pool
	lent sync.Map // the actors.Buffer of each slice that is out, by the address of its first byte
}

// Slices gives the pool's buffers as plain slices, which are not checked: do not use one after Put.
func (p *Pool) Slices() *Slices { return &p.slices }

// Get waits for a buffer, which the caller must Put. It gives nil where Request or Bytes would give an error, as after Close;
// httputil.ReverseProxy then makes a slice of its own.
func (s *Slices) Get() []byte {
	buffer, err := s.pool.Request(context.Background())
	if err != nil {
		return nil
	}
	p, err := buffer.Bytes()
	if err != nil {
		_ = buffer.Free() // the handle is live, or its owner has ended
		return nil
	}
	s.lent.Store(&p[0], buffer)
	return p
}

// Put takes back a slice from Get, however much it was shortened at its end, and ignores any other.
func (s *Slices) Put(p []byte) {
	if buffer, lent := s.lent.LoadAndDelete(unsafe.SliceData(p)); lent {
		_ = buffer.(actors.Buffer).Free() // as in Get
	}
}
