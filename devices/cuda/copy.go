package cuda

import (
	"cmp"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/internal/direct"
)

// This file has a card's blocking copies.
//
// The problem: the driver's own blocking copies will not do. Some return before the bytes have arrived, and none is ordered with
// non-blocking streams. Also, the card reaches only pinned memory at full speed.
//
// The rule: each copy is an asynchronous call on a lane, which is a stream that no other copy is using, followed by a wait.
// Ordinary memory passes through pinned staging chunks, several at a time.
//
// For example, with enough cores, a WriteAt of 6 MiB is three parts on three goroutines. Each copies its 2 MiB into a chunk, sends
// the chunk on a lane, and waits, so one part is being filled while another is on the bus.

const (
	// Ordinary memory goes through pinned chunks, each filled by one goroutine while the others' are in flight. One core
	// cannot copy as fast as the bus.
	stagingSize   = 2 << 20
	stagingChunks = 8
	// Each copy that waits for the card takes a thread, so at most this many run at once.
	mostLanes = 16
)

// lanes are the streams and the staging memory of a card's blocking copies, made on demand and used again.
type lanes struct {
	*context
	staging chan uintptr // 0 for a chunk that is not made yet

	busy chan struct{} // has a token for each copy that is running
	idle chan lane     // the lanes that are made and not in use
}

// A lane waits on an event, which lets its thread sleep. A wait on the stream would spin a core.
type lane struct{ stream, event uintptr }

func newLanes(c *context) *lanes {
	l := &lanes{
		context: c,
		staging: make(chan uintptr, stagingChunks),
		busy:    make(chan struct{}, mostLanes),
		idle:    make(chan lane, mostLanes),
	}
	for range stagingChunks {
		l.staging <- 0
	}
	return l
}

// run makes one asynchronous call on a stream of its own, and waits for it.
func (l *lanes) run(fn function, dst, src uintptr, size int) error {
	if size == 0 {
		return nil
	}
	l.busy <- struct{}{}
	defer func() { <-l.busy }()
	if err := l.failed(); err != nil {
		return err
	}
	return l.bound(func() error {
		own, err := l.take()
		if err != nil {
			return err
		}
		defer func() { l.idle <- own }()
		if err := l.call(fn, dst, src, uintptr(size), own.stream); err != nil {
			return err
		}
		isMarked := l.call(cuEventRecord, own.event, own.stream) == nil
		if isMarked && l.call(cuEventSynchronize, own.event) == nil {
			return nil
		}
		// The copy may still be running, and its caller would free the memory.
		return (&stream{context: l.context, native: own.stream}).Wait()
	})
}

func (l *lanes) take() (own lane, err error) {
	select {
	case own = <-l.idle:
		return own, nil
	default:
	}
	own.stream, err = l.createStream()
	if err != nil {
		return own, err
	}
	if err := l.createEvent(&own.event); err != nil {
		return own, errors.Join(err, l.insist(cuStreamDestroy, own.stream))
	}
	return own, nil
}

// staged calls move for each part of size bytes, several at a time, with a pinned chunk to pass it through. Only this card may
// write into the chunk: if it abandons a copy, it has failed, and so takes no more bytes from its chunks.
func (l *lanes) staged(size int, move func(chunk uintptr, offset, size int) error) error {
	var next atomic.Int64
	worker := func() (err error) {
		for err == nil {
			offset := int(next.Add(stagingSize)) - stagingSize
			if offset >= size {
				return nil
			}
			chunk := <-l.staging
			if chunk == 0 {
				chunk, err = l.pin(stagingSize)
			}
			if err == nil {
				err = move(chunk, offset, min(stagingSize, size-offset))
			}
			l.staging <- chunk
		}
		next.Store(int64(size))
		return err
	}
	var errs [stagingChunks]error
	var helpers sync.WaitGroup
	for i := 1; i < min(size/stagingSize, stagingChunks, max(runtime.GOMAXPROCS(0), 2)); i++ {
		helpers.Go(func() { errs[i] = worker() })
	}
	errs[0] = worker()
	helpers.Wait()
	return withinCard(cmp.Or(errs[:]...))
}

func (l *lanes) close() (err error) {
	for len(l.idle) > 0 {
		idle := <-l.idle
		err = errors.Join(err, l.undo(cuEventDestroy, idle.event), l.undo(cuStreamDestroy, idle.stream))
	}
	for range stagingChunks {
		if chunk := <-l.staging; chunk != 0 {
			err = errors.Join(err, l.undo(cuMemFreeHost, chunk))
		}
		l.staging <- 0
	}
	return err
}

func (c *card) WriteAt(p []byte, addr uintptr) error {
	return c.lanes.staged(len(p), func(chunk uintptr, offset, size int) error {
		copy(direct.Bytes(chunk, size), p[offset:])
		return c.lanes.run(cuMemcpyHtoDAsync, addr+uintptr(offset), chunk, size)
	})
}

func (c *card) ReadAt(p []byte, addr uintptr) error {
	return c.lanes.staged(len(p), func(chunk uintptr, offset, size int) error {
		err := c.lanes.run(cuMemcpyDtoHAsync, chunk, addr+uintptr(offset), size)
		if err == nil {
			copy(p[offset:], direct.Bytes(chunk, size))
		}
		return err
	})
}

func (c *card) Zero(addr uintptr, size int) error {
	return withinCard(c.lanes.run(cuMemsetD8Async, addr, 0, size))
}

// directCopy gives the call with which this context copies between two devices, or "".
func (c *context) directCopy(dst, src devices.Device) function {
	onCard := func(d devices.Device) bool {
		card := c.cardOf(d)
		return card != nil && card.handle == c.handle
	}
	isPinned := func(d devices.Device) bool {
		p, ok := d.(*pinned)
		return ok && p.library == c.library
	}
	switch {
	case onCard(dst) && onCard(src):
		return cuMemcpyDtoDAsync
	case onCard(dst) && isPinned(src):
		return cuMemcpyHtoDAsync
	case isPinned(dst) && onCard(src):
		return cuMemcpyDtoHAsync
	}
	return ""
}

// CopyFrom takes another card's bytes through pinned memory, which works whether or not the two are peers.
func (c *card) CopyFrom(dstAddr uintptr, src devices.Device, srcAddr uintptr, size int) error {
	if fn := c.directCopy(c, src); fn != "" {
		return c.lanes.run(fn, dstAddr, srcAddr, size)
	}
	other := c.cardOf(src)
	if other == nil {
		return errors.ErrUnsupported
	}
	return other.lanes.staged(size, func(chunk uintptr, offset, size int) error {
		if err := other.lanes.run(cuMemcpyDtoHAsync, chunk, srcAddr+uintptr(offset), size); err != nil {
			return err
		}
		return c.lanes.run(cuMemcpyHtoDAsync, dstAddr+uintptr(offset), chunk, size)
	})
}
