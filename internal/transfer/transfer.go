// Package transfer moves bytes between regions of any devices. It runs outside the actors, on memory that is pinned.
package transfer

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/fault"
)

// Medium is what holds bytes: a devices.Device, with whichever optional interfaces it has.
type Medium interface {
	ReadAt(p []byte, addr uintptr) error
	WriteAt(p []byte, addr uintptr) error
}

// Far is a Medium on another node, whose addresses are offsets into one block.
type Far interface {
	// Read and Write are ReadAt and WriteAt that end with ctx.
	Read(ctx context.Context, p []byte, addr uintptr) error
	Write(ctx context.Context, p []byte, addr uintptr) error
	// Beside reports whether the other medium is on the same node.
	Beside(other Medium) bool
	// CopyFrom copies from a medium that is beside this one. The bytes stay on their node, and may overlap.
	CopyFrom(ctx context.Context, dstAddr uintptr, src Medium, srcAddr uintptr, size int) error
}

// Revocable is host memory that can be taken away. Its addresses then stay valid, and no longer reach its bytes.
type Revocable interface {
	// Err says why the memory was taken away, or is nil.
	Err() error
	// Close takes the memory away. It also keeps a user's device that merely has an Err method from counting as Revocable.
	Close(why error) error
}

// inFile is host memory that other addresses may reach too, through another mapping of its file.
type inFile interface {
	FileOffset(addr uintptr) (offset int64, found bool)
}

// Region is a range of a medium.
type Region struct {
	Medium Medium
	Addr   uintptr
	Size   int
}

const (
	// The runtime cannot preempt a copy, so a long one would stall a garbage collection, and with it every goroutine.
	hostStep = 4 << 20
	// A device gets long steps, to keep its pipeline full. They bound how late a cancellation is noticed.
	deviceStep = 256 << 20
	farStep    = 32 << 20
	bounceSize = 1 << 20
)

var bounces = sync.Pool{New: func() any { return new([bounceSize]byte) }}

// Slice gives a part of the region.
func (r Region) Slice(offset, size int) Region {
	return Region{r.Medium, r.Addr + uintptr(offset), size}
}

// Bytes gives the region's memory, if the CPU can address it.
func (r Region) Bytes() ([]byte, bool) {
	host, ok := r.Medium.(devices.HostMemory)
	if !ok {
		return nil, false
	}
	return host.Bytes(r.Addr, r.Size), true
}

// Revoked gives the error of a Revocable medium.
func (r Region) Revoked() error {
	if medium, ok := r.Medium.(Revocable); ok {
		return medium.Err()
	}
	return nil
}

// overlapInFiles reports whether two regions would share a byte if their files were one, and if so whether dst lies above src.
func overlapInFiles(dst, src Region) (overlap, above bool) {
	dstFile, dstIsIn := dst.Medium.(inFile)
	srcFile, srcIsIn := src.Medium.(inFile)
	if !dstIsIn || !srcIsIn {
		return false, false
	}
	to, _ := dstFile.FileOffset(dst.Addr)
	from, _ := srcFile.FileOffset(src.Addr)
	return max(to-from, from-to) < int64(src.Size), to > from
}

// Overlaps reports whether two regions may share a byte. It goes by the addresses alone for host memory, which may be
// adopted twice, and for a user's device that is not comparable.
func (r Region) Overlaps(other Region) bool {
	if r.Addr >= other.Addr+uintptr(other.Size) || other.Addr >= r.Addr+uintptr(r.Size) {
		return false
	}
	_, isHost := r.Medium.(devices.HostMemory)
	_, otherIsHost := other.Medium.(devices.HostMemory)
	return isHost && otherIsHost || !reflect.ValueOf(r.Medium).Comparable() || r.Medium == other.Medium
}

// classify is deferred around calls of a medium, which may be foreign code.
func (r Region) classify(err *error) {
	recovered := recover()
	if recovered == nil && (*err == nil || errors.Is(*err, context.Canceled) || errors.Is(*err, context.DeadlineExceeded)) {
		return
	}
	var place core.Place
	if device, ok := r.Medium.(devices.Device); ok {
		place = device.Info().Place
	}
	if recovered != nil {
		*err = fault.Crash(place, recovered)
	}
	*err = fault.Classify(place, *err)
}

// steps calls move on consecutive parts of size bytes, last part first if backward, until ctx ends.
func steps(ctx context.Context, size, step int, backward bool, move func(offset, size int) error) error {
	for done := 0; done < size; {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, offset := min(step, size-done), done
		if backward {
			offset = size - done - n
		}
		if err := move(offset, n); err != nil {
			return err
		}
		done += n
	}
	return nil
}

func (r Region) step() int {
	if _, host := r.Medium.(devices.HostMemory); host {
		return hostStep
	}
	return deviceStep
}

// Read fills p from the start of src.
func Read(ctx context.Context, p []byte, src Region) (err error) {
	defer src.classify(&err)
	if far, ok := src.Medium.(Far); ok {
		return far.Read(ctx, p, src.Addr)
	}
	return steps(ctx, len(p), src.step(), false, func(offset, size int) error {
		return src.Medium.ReadAt(p[offset:][:size], src.Addr+uintptr(offset))
	})
}

// Write stores p at the start of dst.
func Write(ctx context.Context, dst Region, p []byte) (err error) {
	defer dst.classify(&err)
	if far, ok := dst.Medium.(Far); ok {
		return far.Write(ctx, p, dst.Addr)
	}
	return steps(ctx, len(p), dst.step(), false, func(offset, size int) error {
		return dst.Medium.WriteAt(p[offset:][:size], dst.Addr+uintptr(offset))
	})
}

// Dirt says which bytes of a region must be cleared. The zero Dirt is none.
type Dirt struct {
	Whole bool
	Parts []core.Block // by their addresses in the region's medium
}

// Each calls zero with each dirty part of a region, until that fails.
func (d Dirt) Each(in Region, zero func(Region) error) error {
	if d.Whole {
		return zero(in)
	}
	for _, part := range d.Parts {
		if err := zero(Region{in.Medium, part.Addr, part.Size}); err != nil {
			return err
		}
	}
	return nil
}

// Zero clears a region.
func Zero(dst Region) error { return ZeroUnlessStalled(context.Background(), dst) }

// ZeroUnlessStalled is Zero that gives up on a Far medium which has stopped answering, once ctx has ended.
func ZeroUnlessStalled(ctx context.Context, dst Region) (err error) {
	if dst.Size == 0 {
		return nil
	}
	defer dst.classify(&err)
	if zeroer, ok := dst.Medium.(devices.Zeroer); ok {
		return zeroer.Zero(dst.Addr, dst.Size)
	}
	if p, host := dst.Bytes(); host {
		return steps(context.Background(), len(p), hostStep, false, func(offset, size int) error {
			clear(p[offset:][:size])
			return nil
		})
	}
	zeros := bounces.Get().(*[bounceSize]byte)
	defer bounces.Put(zeros)
	clear(zeros[:min(dst.Size, bounceSize)])
	return steps(context.Background(), dst.Size, bounceSize, false, func(offset, size int) error {
		far, isFar := dst.Medium.(Far)
		if !isFar {
			return dst.Medium.WriteAt(zeros[:size], dst.Addr+uintptr(offset))
		}
		patient, cancel := Linger(ctx)
		defer cancel()
		err := far.Write(patient, zeros[:size], dst.Addr+uintptr(offset))
		if err != nil && patient.Err() != nil {
			return ctx.Err()
		}
		return err
	})
}

// Copy copies all of src to the start of dst. They may overlap.
func Copy(ctx context.Context, dst, src Region) (err error) {
	defer dst.classify(&err)
	dst.Size = src.Size
	if far, ok := dst.Medium.(Far); ok && far.Beside(src.Medium) {
		// Two handles may be of one block, and this order is right either way.
		return steps(ctx, src.Size, farStep, dst.Addr > src.Addr, func(offset, size int) error {
			return far.CopyFrom(ctx, dst.Addr+uintptr(offset), src.Medium, src.Addr+uintptr(offset), size)
		})
	}
	if overlap, above := overlapInFiles(dst, src); overlap {
		return copyThroughHeap(ctx, dst, src, above)
	}
	overlap := dst.Overlaps(src)
	backward := overlap && dst.Addr > src.Addr
	to, toHost := dst.Bytes()
	from, fromHost := src.Bytes()
	if toHost && fromHost {
		return steps(ctx, src.Size, hostStep, backward, func(offset, size int) error {
			copy(to[offset:], from[offset:][:size])
			return cmp.Or(dst.Revoked(), src.Revoked())
		})
	}
	if !overlap {
		if err := copyOnDevice(ctx, dst, src); !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	switch {
	case fromHost:
		return cmp.Or(Write(ctx, dst, from), src.Revoked())
	case toHost:
		return cmp.Or(Read(ctx, to, src), dst.Revoked())
	}
	return copyThroughHeap(ctx, dst, src, backward)
}

func copyThroughHeap(ctx context.Context, dst, src Region, backward bool) error {
	bounce := bounces.Get().(*[bounceSize]byte)
	defer bounces.Put(bounce)
	return steps(ctx, src.Size, bounceSize, backward, func(offset, size int) error {
		if err := Read(ctx, bounce[:size], src.Slice(offset, size)); err != nil {
			return err
		}
		return Write(ctx, dst.Slice(offset, size), bounce[:size])
	})
}

func copyOnDevice(ctx context.Context, dst, src Region) error {
	copier, canCopy := dst.Medium.(devices.Copier)
	source, isDevice := src.Medium.(devices.Device)
	if !canCopy || !isDevice {
		return errors.ErrUnsupported
	}
	return steps(ctx, src.Size, deviceStep, false, func(offset, size int) error {
		return copier.CopyFrom(dst.Addr+uintptr(offset), source, src.Addr+uintptr(offset), size)
	})
}
