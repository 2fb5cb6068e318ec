package device

import (
	"cmp"
	"fmt"
	"unsafe"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/blockio"
	"github.com/allot/allot/internal/callstack"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/transfer"
)

// An adoption is somebody else's memory, while a block stands for it.
type adoption struct {
	medium  transfer.Medium
	release func() // or nil
}

// hostBytes is adopted host memory as a medium. It also keeps a slice from the collector.
type hostBytes struct{ all []byte }

func (h *hostBytes) addr() uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(h.all))) }

func (h *hostBytes) Bytes(addr uintptr, size int) []byte { return h.all[addr-h.addr():][:size:size] }

func (h *hostBytes) ReadAt(p []byte, addr uintptr) error {
	copy(p, h.Bytes(addr, len(p)))
	return nil
}

func (h *hostBytes) WriteAt(p []byte, addr uintptr) error {
	copy(h.Bytes(addr, len(p)), p)
	return nil
}

func (d *Device) isOrdinaryMemory() bool {
	return d.Config().Host && (d.source.place.Kind == "host" || d.source.place.Kind == "heap")
}

// Adopt is actors.Device.Adopt.
func (d *Device) Adopt(p []byte, release func()) (handle.Ref, error) {
	if !d.isOrdinaryMemory() {
		return handle.Ref{}, fmt.Errorf("%w: %v: only Host and Heap adopt a slice; use AdoptAddr for memory of this kind", core.ErrInvalid, d.source.place)
	}
	medium := &hostBytes{p}
	return d.adopt(medium.addr(), len(p), adoption{medium, release})
}

// AdoptAddr is actors.Device.AdoptAddr.
func (d *Device) AdoptAddr(addr uintptr, size int, release func()) (handle.Ref, error) {
	if size < 0 || addr == 0 && size > 0 || addr+uintptr(size) < addr {
		return handle.Ref{}, fmt.Errorf("%w: %v: %d bytes at %#x are no range of addresses", core.ErrInvalid, d.source.place, size, addr)
	}
	if d.isOrdinaryMemory() {
		return d.Adopt(unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), size), release)
	}
	return d.adopt(addr, size, adoption{d.source.device, release})
}

func (d *Device) adopt(addr uintptr, size int, what adoption) (ref handle.Ref, err error) {
	r := request.Request{Size: size}
	if d.Config().Stacks {
		r.Stack = callstack.Caller()
	}
	err = d.Do(func(b *shell.Budget) error {
		state := b.State
		b.Complete(&r)
		if err := cmp.Or(b.Refusal, state.Books.CheckOwner(r.Who())); err != nil {
			return err
		}
		memory := ledger.Memory{Block: core.Block{Addr: addr, Size: size}, Item: d.source.adoptions.Add(what)}
		ref = state.Ref(state.Books.Adopt(&b.Budget, &r, memory), size)
		return nil
	})
	return ref, err
}

// putAdopted runs the release of adopted memory outside the turns. Close waits for that, and reports a panic.
func (s *source) putAdopted(block *ledger.Block) {
	item := block.Memory.Item
	what := *s.adoptions.At(item)
	s.adoptions.Remove(item)
	if what.release == nil {
		return
	}
	s.releasing++
	party := blockio.Party{ID: fmt.Sprint("release ", block.Budget)} // a slow one holds up only its own share
	s.state.Blocks.Workers.Go(party, s.place, func() error {
		what.release()
		return nil
	}, func(err error) {
		s.post(func() {
			s.releasing--
			s.finishErr = cmp.Or(s.finishErr, err)
		})
	})
}
