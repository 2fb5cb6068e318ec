package handle

import (
	"errors"
	"sync"
	"unsafe"
)

// BySlice finds a handle by its bytes, for interfaces that give back only a slice. It is safe for any number of goroutines, and
// guards no allocator state. The zero BySlice is empty.
type BySlice struct {
	mu   sync.Mutex
	refs map[uintptr]Ref
}

func addressOf(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

// Keep gives a handle's bytes, by which Take finds it. It frees one that is empty or has no Bytes.
func (t *BySlice) Keep(r Ref) ([]byte, error) {
	p, err := r.Bytes()
	if len(p) == 0 {
		return p, errors.Join(err, r.Free())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.refs == nil {
		t.refs = map[uintptr]Ref{}
	}
	t.refs[addressOf(p)] = r
	return p, nil
}

// Len counts the handles that are kept.
func (t *BySlice) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.refs)
}

// Take undoes Keep, however much the slice was shortened at its end.
func (t *BySlice) Take(p []byte) (r Ref, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r, found = t.refs[addressOf(p)]
	delete(t.refs, addressOf(p))
	return r, found
}

// Free frees the handle of a slice, and ignores any other slice.
func (t *BySlice) Free(p []byte) {
	if r, found := t.Take(p); found {
		_ = r.Free() // the handle is live, or its owner has ended
	}
}
