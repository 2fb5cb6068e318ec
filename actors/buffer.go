package actors

import (
	"context"
	"fmt"
	"io"
	"unsafe"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/sharedfile"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// Buffer is a handle to memory: a small comparable value, safe for any number of goroutines. Copies and slices of it
// are one handle; free each handle once.
//
// A method that returns an error gives core.ErrFreed for a handle that was freed or given away, and core.ErrInvalid
// for the zero Buffer.
//
// Bytes, File, ReadAt and WriteAt, like the functions View and Copy, first wait for the earlier queued stream work that named
// any of the same bytes. Work counts as queued once its Stream.Run or Stream.Copy has returned, so a launch may use its own
// buffers. Only Copy's wait ends with a context. Addr does not wait for stream work, and Resize may wait for room. On another
// node, any call may be a round trip: see Connect.
type Buffer handle.Ref

func (b Buffer) ref() handle.Ref { return handle.Ref(b) }

// Size gives the length in bytes, as requested or sliced.
func (b Buffer) Size() int { return b.ref().Size() }

// Place says where the memory is.
func (b Buffer) Place() core.Place { return b.ref().Place() }

// HasMemory is false for a buffer that is zero, empty, freed, or lazy and untouched.
func (b Buffer) HasMemory() bool {
	if _, found := b.ref().Find(); found {
		return b.Size() > 0
	}
	pin, err := b.ref().Open(handle.ToCheck)
	return err == nil && pin.Size > 0
}

// Bytes gives the memory itself, with len and cap equal to Size, or core.ErrNotHost if the CPU cannot address it. It
// waits for the earlier queued stream work that named the same bytes.
//
// The slice cannot be revoked. After Free it points at somebody else's bytes, or at none: handles are checked, and
// slices are not. Store no Go pointers in it.
func (b Buffer) Bytes() ([]byte, error) { return b.ref().Bytes() }

// Addr gives the address on the device, for kernels and C. It is valid until Free, and 0 for an empty buffer. It does not
// wait for stream work, so the next kernel can be queued at once. For memory on another node it is core.ErrNotHost.
func (b Buffer) Addr() (uintptr, error) {
	if addr, found := b.ref().Find(); found {
		return addr, nil
	}
	if place := b.Place(); place.Node != "" && !b.ref().IsHost() {
		return 0, fmt.Errorf("%w: %v: memory on another node has no address here", core.ErrNotHost, place)
	}
	pin, err := b.ref().Address()
	if err != nil {
		return 0, err
	}
	return pin.Addr, nil
}

// File says where the bytes are in the file of a devices.File, for another process to map. That is valid until Free or Resize. The
// offset is a multiple of the page size only with AlignedTo. For other memory, an empty buffer, or a file that somebody has
// removed, it is core.ErrInvalid.
//
// Whoever can open the file can read and write all of that device.
func (b Buffer) File() (path string, offset int64, err error) {
	pin, err := b.ref().View()
	if err != nil {
		return "", 0, err
	}
	if file, ok := pin.Medium.(sharedfile.Memory); ok {
		if offset, found := file.FileOffset(pin.Addr); found {
			path, err := sharedfile.Path(file.OSFile())
			if err != nil {
				return "", 0, fmt.Errorf("%w: %v: %w", core.ErrInvalid, b.Place(), err)
			}
			return path, offset, nil
		}
	}
	return "", 0, fmt.Errorf("%w: %v: the buffer is in no file on this machine", core.ErrInvalid, b.Place())
}

// Slice gives a part of the buffer, or core.ErrInvalid if the range is not in it. The result is the same handle: to
// free either frees both.
func (b Buffer) Slice(offset, size int) (Buffer, error) {
	if err := b.ref().Check(); err != nil {
		return Buffer{}, err
	}
	part, err := b.ref().Narrow(int64(offset), int64(size))
	return Buffer(part), err
}

// Retain gives a second handle, with the same range and no owner, which the caller must Free too. The memory stays
// until both are freed.
func (b Buffer) Retain() (Buffer, error) {
	second, err := b.ref().Retain()
	return Buffer(second), err
}

// Give moves the handle: b goes stale, and the result is freed when owner terminates, unless it is freed first. A nil
// owner is none, and one that OwnedBy refuses is core.ErrInvalid. After an error b is still good.
func (b Buffer) Give(owner *actor.PID) (Buffer, error) {
	moved, err := b.ref().Give(owner)
	return Buffer(moved), err
}

// Resize gives a handle of another size, and b goes stale. With an error it gives b itself, as it was. So write
// `b, err = b.Resize(ctx, n)` and `defer func() { b.Free() }()`. The bytes are kept, and new ones are undefined unless the buffer
// was Zeroed. Take Bytes and Addr again afterwards.
//
// It shrinks in place, at once; the tail is reused when no copy or stream work uses the buffer. It grows in place if the addresses
// are free: see Growable. Otherwise it moves, which counts both sizes, and waits for such work. Growth waits for room, and fails,
// as Alloc does. An empty buffer has no options but its claim's, unless it is Growable; its new bytes are zero.
//
// In a claim a move counts only for its growth, and does not wait for room for both sizes: without that it is core.ErrOutOfMemory.
//
// If another node has not answered soon after ctx ends, a growth fails and a shrinking succeeds; see docs/remote.md.
//
// A part of a block, a block with a second handle, and a pool's or an adopted buffer are core.ErrInvalid.
func (b Buffer) Resize(ctx context.Context, size int) (Buffer, error) {
	resized, err := b.ref().Resize(ctx, handle.Resizing{Size: size, Wait: true})
	return Buffer(resized), err
}

// ReadAt implements io.ReaderAt on any device. It waits for the earlier queued stream work that named the bytes it reads. A
// negative offset, or a lazy buffer that is untouched, is core.ErrInvalid.
func (b Buffer) ReadAt(p []byte, offset int64) (int, error) {
	size := int64(b.Size())
	start := min(offset, size)
	n := int(min(int64(len(p)), size-max(start, 0)))
	err := handle.UsePart(context.Background(), b.ref(), start, n, handle.ToRead, func(part transfer.Region) error {
		return transfer.Read(context.Background(), p[:n], part)
	})
	switch {
	case err != nil:
		return 0, err
	case n < len(p):
		return n, io.EOF
	}
	return n, nil
}

// WriteAt implements io.WriterAt on any device. It waits for the earlier queued stream work that named the bytes it writes.
// A range that is not wholly in the buffer is core.ErrInvalid, and writes nothing.
func (b Buffer) WriteAt(p []byte, offset int64) (int, error) {
	err := handle.UsePart(context.Background(), b.ref(), offset, len(p), handle.ToWrite, func(part transfer.Region) error {
		return transfer.Write(context.Background(), part, p)
	})
	if err != nil {
		return 0, err
	}
	return len(p), nil
}

// Handle gives the same handle in its form for messages, or nil for the zero Buffer.
func (b Buffer) Handle() *messages.Handle { return b.ref().Handle() }

// Free gives the handle back, to the device or to the pool that lent it. It never waits for a GPU or a copy: the memory
// is not reused until they are done with it. To free an empty buffer does nothing.
func (b Buffer) Free() error { return b.ref().Free() }

// Copy copies all of src to the start of dst, between any two devices, and blocks until the data is there. They may
// overlap. A dst that is too short is core.ErrInvalid.
//
// Copy first waits for the earlier queued stream work that named the same bytes of either buffer. That wait ends with ctx,
// and so does the copy. dst may then be partly written; no byte is touched after Copy returns. Another node may
// still be storing what it has accepted, and later reads, writes and copies wait for that.
func Copy(ctx context.Context, dst, src Buffer) error { return handle.Copy(ctx, dst.ref(), src.ref()) }

// Number is the fixed-size integers and floats.
type Number interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// View is Bytes as a slice of numbers, in the machine's byte order, with the same wait for stream work, the same errors and the
// same danger after Free. A size or an address that is no multiple of T's size is core.ErrInvalid.
func View[T Number](b Buffer) ([]T, error) {
	p, err := b.Bytes()
	if err != nil {
		return nil, err
	}
	if len(p) == 0 {
		return []T{}, nil
	}
	start, width := unsafe.Pointer(unsafe.SliceData(p)), unsafe.Sizeof(T(0))
	if (uintptr(start)|uintptr(len(p)))%width != 0 {
		return nil, fmt.Errorf("%w: %v: %d bytes at %p are not whole, aligned values of %T", core.ErrInvalid, b.Place(), len(p), start, T(0))
	}
	return unsafe.Slice((*T)(start), uintptr(len(p))/width), nil
}
