package devices

// Streamer is a Device that runs work asynchronously, in queues. Its methods, and those of its streams and events, are
// called concurrently.
type Streamer interface {
	// NewStream makes a stream for the caller to Close.
	NewStream() (Stream, error)
	// BorrowStream wraps a stream that foreign code made, and that Close leaves alone. One that cannot be used from any
	// thread, with this device's memory, is core.ErrInvalid.
	BorrowStream(native uintptr) (Stream, error)
}

// Stream is a queue of work on a device. Only Wait blocks.
type Stream interface {
	// Copy enqueues a copy between ranges that do not overlap. For memory that it cannot reach asynchronously, it does
	// nothing and returns errors.ErrUnsupported.
	Copy(dst Device, dstAddr uintptr, src Device, srcAddr uintptr, size int) error
	// Run calls launch with the driver's name for the stream, on a thread that is ready for the driver's calls.
	Run(launch func(native uintptr) error) error
	// Record gives an event, for the caller to Close, that completes when the work enqueued so far has.
	Record() (Event, error)
	// After makes later work wait for an event, even if that is closed meanwhile. For an event of another kind of device,
	// it does nothing and returns errors.ErrUnsupported.
	After(Event) error
	// Wait blocks until the work enqueued so far has completed.
	Wait() error
	// Close is called once, when all the work has completed.
	Close() error
}

// Event is a point in a Stream.
type Event interface {
	// Done reports whether the work before the event has completed.
	Done() bool
	// Wait blocks until the work before the event has completed, and gives its error.
	Wait() error
	// Close is called once, after Wait.
	Close() error
}

// Failer is a Device that can fail for good, as a GPU does after an illegal address. A warm allocation calls no driver,
// so the actor has to be told.
type Failer interface {
	// OnFailure is called once, before any other use. The device calls report, which does not block, when it fails.
	OnFailure(report func(error))
}
