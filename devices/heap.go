package devices

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices/internal/sizes"
)

type heap struct {
	info Info
	ram  int64 // bounds Alloc in place of the capacity, since the container may have grown

	mu     sync.RWMutex // Bytes runs beside Alloc and Free
	chunks [][]byte     // by address; keeps them from the collector
}

// Heap returns memory on the Go heap, so that the race detector sees its bytes. It is the twin of Host for tests, with
// the same alignment and capacity.
func Heap(opts ...Option) Device {
	m := readMachine()
	return &heap{info: describe("heap", m.total, hostAlignment, opts), ram: m.ram}
}

func addressOf(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

// search gives the position of the chunk that starts at addr, or where it would go.
func (h *heap) search(addr uintptr) (int, bool) {
	return slices.BinarySearchFunc(h.chunks, addr, func(chunk []byte, addr uintptr) int {
		return cmp.Compare(addressOf(chunk), addr)
	})
}

func (h *heap) Info() Info { return h.info }

func (h *heap) Alloc(size int) (core.Block, error) {
	size, err := sizes.Round(h.info.Place, h.ram, size, hostAlignment)
	if size == 0 {
		return core.Block{}, err
	}
	chunk := make([]byte, size+hostAlignment-1)
	chunk = chunk[-addressOf(chunk)%hostAlignment:][:size]

	h.mu.Lock()
	defer h.mu.Unlock()
	i, _ := h.search(addressOf(chunk))
	h.chunks = slices.Insert(h.chunks, i, chunk)
	return core.Block{Addr: addressOf(chunk), Size: size}, nil
}

func (h *heap) Free(b core.Block) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	i, found := h.search(b.Addr)
	if !found || len(h.chunks[i]) != b.Size {
		return h.info.notOurs(b)
	}
	h.chunks = slices.Delete(h.chunks, i, i+1)
	return nil
}

// Bytes gives nil for a range that is not inside one chunk.
func (h *heap) Bytes(addr uintptr, size int) []byte {
	h.mu.RLock()
	defer h.mu.RUnlock()
	i, found := h.search(addr)
	if !found {
		i--
	}
	if i < 0 || size > len(h.chunks[i])-int(addr-addressOf(h.chunks[i])) {
		return nil
	}
	return h.chunks[i][addr-addressOf(h.chunks[i]):][:size:size]
}

func (h *heap) ReadAt(p []byte, addr uintptr) error {
	return h.whole(copy(p, h.Bytes(addr, len(p))), len(p), addr)
}

func (h *heap) WriteAt(p []byte, addr uintptr) error {
	return h.whole(copy(h.Bytes(addr, len(p)), p), len(p), addr)
}

func (h *heap) whole(copied, size int, addr uintptr) error {
	if copied == size {
		return nil
	}
	return fmt.Errorf("%w: %v has no %d bytes at %#x", core.ErrInvalid, h.info.Place, size, addr)
}

func (h *heap) Close() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.chunks = nil
	return nil
}

// GivesZeros tells the actor that it need not clear a chunk that is fresh from make.
func (*heap) GivesZeros() {}
