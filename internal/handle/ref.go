// Package handle is what a Buffer is made of: a reference to a handle in some issuer's books, the table that finds that
// issuer, the pin that keeps its memory during a copy, and the future that waits for it.
package handle

import (
	"cmp"
	"context"
	"fmt"
	"unsafe"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/ledger"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/messages"
)

// Ref is a handle and a range of its block. An actors.Buffer is defined as a Ref, so Ref exports no field. An empty buffer
// has no key and no block. Its offset holds the serial of the share or claim that it came from, so that Resize can allocate
// there.
type Ref ref

// Buffer is Ref, or a type that is defined as it.
type Buffer interface{ ~ref }

type ref = struct {
	from         IssuerID
	key          ledger.Key
	offset, size int
}

var errZeroBuffer = fmt.Errorf("%w: the zero Buffer", core.ErrInvalid)

// Whole gives the Ref for all of a block.
func Whole(issuer IssuerID, key ledger.Key, size int) Ref { return Ref{issuer, key, 0, size} }

// Empty gives an empty buffer of the share or claim with a serial, or with 0 of the device itself.
func Empty(issuer IssuerID, budget uint64) Ref { return Ref{issuer, 0, int(budget), 0} }

// Budget gives the serial that an Empty was made with.
func (r Ref) Budget() uint64 { return uint64(r.offset) }

// All gives the Refs that were granted to a request for several. r is the Empty that answered the request.
func (r Ref) All(all *request.All) []Ref {
	refs := make([]Ref, len(all.Keys))
	for i, key := range all.Keys {
		refs[i] = r
		if key != 0 {
			refs[i] = Whole(r.from, key, all.Sizes[i])
		}
	}
	return refs
}

// FromMessage trusts that the handle is the issuer's, and that its range is right.
func FromMessage(issuer IssuerID, h *messages.Handle) Ref {
	return Ref{issuer, ledger.Key(h.GetKey()), int(h.GetOffset()), int(h.GetSize())}
}

// Key names the handle.
func (r Ref) Key() ledger.Key { return r.key }

// Offset gives the start of the range in its block.
func (r Ref) Offset() int { return r.offset }

// Size gives the length of the range.
func (r Ref) Size() int { return r.size }

// Place says where the memory is.
func (r Ref) Place() core.Place {
	if r.from == 0 {
		return core.Place{}
	}
	return r.from.slot().place
}

// IsHost reports whether the CPU can address the memory.
func (r Ref) IsHost() bool { return r.from != 0 && r.from.slot().host }

// keyless is the outcome of any operation on a Ref with no key.
func (r Ref) keyless() error {
	if r.from == 0 {
		return errZeroBuffer
	}
	return nil
}

// Free ends the handle.
func (r Ref) Free() error {
	if r.key == 0 {
		return r.keyless()
	}
	switch s := r.from.slot(); {
	case s.id != r.from:
		return r.from.issuer().Free(r.key)
	case s.Table != nil && s.Table.MayHaveLeases() && s.Table.Free(r.key):
		return nil
	default:
		return s.issuer.Free(r.key)
	}
}

// Discard is Free for a turn: it does not wait.
func (r Ref) Discard() { r.from.issuer().Discard(r.key) }

// Open checks the handle and gives its range.
func (r Ref) Open(access Access) (Pin, error) {
	if r.key == 0 {
		return Pin{}, r.keyless()
	}
	return r.from.issuer().Open(r, access)
}

// Find gives the address of a range that has memory and is ready for any use, without a turn. If it is not found, Open decides.
func (r Ref) Find() (addr uintptr, found bool) {
	if r.key == 0 {
		return 0, false
	}
	s := r.from.slot()
	if s.id != r.from || s.Table == nil {
		return 0, false
	}
	addr, _, found = s.Table.Find(r.key)
	return addr + uintptr(r.offset), found
}

// Check reports a handle that is not live.
func (r Ref) Check() error {
	if _, found := r.Find(); found {
		return nil
	}
	_, err := r.Open(ToCheck)
	return err
}

// Address gives the range, for direct use.
func (r Ref) Address() (Pin, error) { return r.openAndWait(ToAddress) }

// View is Address for the CPU.
func (r Ref) View() (Pin, error) { return r.openAndWait(ToView) }

func (r Ref) openAndWait(access Access) (Pin, error) {
	pin, err := r.Open(access)
	if err == nil {
		err = pin.Wait(context.Background())
	}
	return pin, err
}

// Bytes gives the range as a slice.
func (r Ref) Bytes() ([]byte, error) {
	if r.size > 0 {
		if s := r.from.slot(); s.id == r.from && s.Host != nil && s.Table.Works.Load() == 0 {
			if addr, _, found := s.Table.Find(r.key); found {
				return s.Host.Bytes(addr+uintptr(r.offset), r.size), nil
			}
		}
	}
	return r.bytesByTurn()
}

func (r Ref) bytesByTurn() ([]byte, error) {
	if r.from != 0 && !r.from.slot().host {
		if err := r.Check(); err != nil {
			return nil, err
		}
		return nil, fmt.Errorf("%w: %v: use ReadAt, WriteAt or Copy", core.ErrNotHost, r.Place())
	}
	pin, err := r.View()
	if err != nil {
		return nil, err
	}
	if r.size == 0 {
		return []byte{}, nil
	}
	p, _ := pin.Bytes()
	return p, nil
}

// Narrow gives a part of the range. It does not check the handle.
func (r Ref) Narrow(offset, size int64) (Ref, error) {
	if offset < 0 || size < 0 || offset > int64(r.size) || size > int64(r.size)-offset {
		return Ref{}, fmt.Errorf("%w: %v: %d bytes at offset %d do not lie in a buffer of %d", core.ErrInvalid, r.Place(), size, offset, r.size)
	}
	r.offset, r.size = r.offset+int(offset), int(size)
	return r, nil
}

// Resize gives the handle that replaces r, or r and an error.
func (r Ref) Resize(ctx context.Context, terms Resizing) (Ref, error) {
	switch {
	case r.from == 0:
		return r, errZeroBuffer
	case terms.Size < 0:
		return r, fmt.Errorf("%w: %v: size %d is negative", core.ErrInvalid, r.Place(), terms.Size)
	case ctx.Err() != nil && terms.Size > r.size:
		return r, request.Ended(ctx, r.Place())
	case r.key == 0 && terms.Size == 0:
		return r, nil
	}
	resized, err := r.from.issuer().Resize(ctx, r, terms)
	if err != nil {
		return r, err
	}
	return resized, nil
}

// Retain makes a second handle for the same range.
func (r Ref) Retain() (Ref, error) {
	if r.key == 0 {
		return r, r.keyless()
	}
	return r.rekeyed(r.from.issuer().Retain(r.key))
}

// Give moves the handle to an owner.
func (r Ref) Give(owner *actor.PID) (Ref, error) {
	if r.key == 0 {
		return r, r.keyless()
	}
	return r.rekeyed(r.from.issuer().Give(r.key, owner))
}

func (r Ref) rekeyed(key ledger.Key, err error) (Ref, error) {
	if err != nil {
		return Ref{}, err
	}
	return r.WithKey(key), nil
}

// WithKey gives the same range of another handle to the block.
func (r Ref) WithKey(key ledger.Key) Ref {
	r.key = key
	return r
}

// Handle gives the Ref in its form for messages, or nil for the zero Ref.
func (r Ref) Handle() *messages.Handle {
	if r.from == 0 {
		return nil
	}
	h := new(messages.Handle)
	r.Fill(h)
	return h
}

// Fill is Handle for a message that the caller has.
func (r Ref) Fill(h *messages.Handle) {
	h.Issuer, h.Incarnation = r.from.issuer().Identity()
	h.Key, h.Offset, h.Size = uint64(r.key), int64(r.offset), int64(r.size)
	if far := r.farIssuer(); far != nil {
		h.Key = uint64(far.KeyThere(r.key))
	}
}

// FreeAll frees each, and gives the first error.
func FreeAll(refs []Ref) (first error) {
	for _, r := range refs {
		first = cmp.Or(first, r.Free())
	}
	return first
}

// Buffers is Ref.All, with the type that users know.
func Buffers[B Buffer](answer Ref, all *request.All) []B {
	buffers := make([]B, len(all.Keys))
	for i, r := range answer.All(all) {
		buffers[i] = B(r)
	}
	return buffers
}

// Refs gives a slice of buffers as a slice of Refs, without a copy.
func Refs[B Buffer](buffers []B) []Ref {
	return unsafe.Slice((*Ref)(unsafe.Pointer(unsafe.SliceData(buffers))), len(buffers))
}
