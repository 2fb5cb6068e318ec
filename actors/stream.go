package actors

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors/internal/stream"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/request"
)

// Stream is a queue of work on a device. Work pins its buffers until it has completed, so plain Free is always safe.
// Its methods are safe for any number of goroutines.
//
// The first error of queued work is sticky: later fences, calls and Close give it. Once the stream is closing, calls
// give core.ErrClosed.
type Stream stream.Stream

func (s *Stream) engine() *stream.Stream { return (*stream.Stream)(s) }

// NewStream makes a stream, which the caller should Close; the device's Close does so at the latest. It does not block.
// A device without streams is core.ErrInvalid, and a closing one core.ErrClosed.
func (d *Device) NewStream() (*Stream, error) { return d.openStream(false, devices.Streamer.NewStream) }

// BorrowStream is NewStream for a stream that foreign code made, and that allot never destroys. On CUDA, a stream of
// another context, the per-thread stream, and one that is capturing a graph are core.ErrInvalid. If a capture
// begins later, so is all work until it ends.
func (d *Device) BorrowStream(native uintptr) (*Stream, error) {
	return d.openStream(true, func(streamer devices.Streamer) (devices.Stream, error) { return streamer.BorrowStream(native) })
}

func (d *Device) openStream(borrowed bool, open func(devices.Streamer) (devices.Stream, error)) (*Stream, error) {
	local, err := d.local("have streams")
	if err != nil {
		return nil, err
	}
	s, err := local.OpenStream(borrowed, open)
	return (*Stream)(s), err
}

// Copy enqueues a copy of all of src to the start of dst, which may be any buffers but a connection's; its errors are
// those of the function Copy. Memory that the device cannot reach by itself, such as unpinned host memory on CUDA, is
// staged by the host in the stream's order. On a borrowed stream, Copy blocks until that is done, since foreign code
// could enqueue work behind it.
func (s *Stream) Copy(dst, src Buffer) error { return s.engine().Copy(dst.ref(), src.ref()) }

// Run calls launch on this goroutine, with the device's context bound, and returns its error. The buffers in uses are
// pinned until the work that launch enqueued has completed, even if launch fails or panics. Run does not wait for the
// device, unless a copy that the host stages is still queued: launch's work must come after that. Another
// card's paged buffer is core.ErrInvalid.
//
// Once Run has returned, Bytes, View, ReadAt, WriteAt and Copy on the bytes in uses wait for that work. Addr does not.
func (s *Stream) Run(launch func(native uintptr) error, uses ...Buffer) error {
	return stream.Run(s.engine(), launch, uses)
}

// Fence marks the work enqueued so far. It does not block, and a Fence needs no closing.
func (s *Stream) Fence() (*Fence, error) {
	f, err := s.engine().Fence()
	return (*Fence)(f), err
}

// After makes later work wait for f, which may be of any stream. The wait is on the device where it can be, and does
// not block the caller; otherwise it is staged, as for Copy. A nil f is core.ErrInvalid.
func (s *Stream) After(f *Fence) error { return s.engine().After((*stream.Fence)(f)) }

// Close refuses new work, and blocks until the queued work is done and its pins are gone. If ctx ends first, it gives
// ctx's error and the stream closes by itself later. Close can be called again.
func (s *Stream) Close(ctx context.Context) error {
	_ = ctx.Err() // a nil ctx must panic here, before the stream has begun to close
	return s.engine().Close(ctx)
}

// Fence is a point in a Stream.
type Fence stream.Fence

// Done is closed when the work before the fence has completed, or failed, and its pins are gone.
func (f *Fence) Done() <-chan struct{} { return (*stream.Fence)(f).Done() }

// Err is nil until Done is closed. Then it gives the error of the work before the fence, if any: core.ErrDevice.
func (f *Fence) Err() error { return (*stream.Fence)(f).Err() }

// PipeTo sends pid a messages.Done with this id once Done is closed, or a messages.Failed if there is an Err. It does not block,
// and holds no goroutine. A nil pid gets nothing.
func (f *Fence) PipeTo(pid *actor.PID, id uint64) {
	if pid != nil {
		(*stream.Fence)(f).PipeTo(pid, id)
	}
}

// OnStream lets a request be given memory that only earlier work on s still uses: work that named it in Run or Copy. So a
// program that runs ahead of its card needs no more memory than one that does not.
//
// Work on s and Addr need not wait. Every other use waits for that earlier work by itself: Bytes, ReadAt, WriteAt, Copy, other
// streams, and whoever gets the memory next. Zeroed is enqueued on s. A nil s is none. It changes nothing with WithAllocator, or
// for host memory with WithChecks.
func OnStream(s *Stream) AllocOption {
	return choose(request.OnStream, request.Options{Stream: stream.ForRequests(s.engine())})
}
