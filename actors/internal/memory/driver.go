package memory

import (
	"errors"
	"fmt"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/request"
)

// Beyond any machine, and small enough that no sum or multiple of sizes wraps.
const maxLimit = 1 << 56

// A driver stands between an allocator and the device. It counts what is held, and keeps that under the limit.
type driver struct {
	device devices.Device
	info   devices.Info
	post   func(func()) // queues a turn

	limit, reserved, peak, calls int64
	hasPages                     bool
	shared
	limitUnit int64 // the limit is a multiple of it

	blocks     map[core.Block]struct{} // the chunks from the device's Alloc
	regions    []core.Block            // from its Reserve
	paged      *core.Paged             // manages the regions; nil with chunks, or with a user's allocator
	leastChunk int                     // no smaller chunk is asked of the device
	mostChunk  int64                   // and no larger one, unless this is 0
	chunks     uint64                  // counts the chunks that the device gave
	refused    bool                    // the last call for memory was under the limit, and failed for lack of it
	contents   contents
	gaveBack   int64 // all the bytes that were ever returned

	background
}

func newDriver(device devices.Device) driver {
	return driver{device: device, info: device.Info(), blocks: map[core.Block]struct{}{}, shared: shared{room: maxLimit, keep: maxLimit}}
}

func (d *driver) setLimit(limit int64) error {
	unit := d.info.Alignment
	if err := request.CheckAlignment(d.info.Place, unit); err != nil {
		return fmt.Errorf("the device's Info: %w", err)
	}
	if pager, ok := d.device.(devices.Pager); ok {
		unit, d.hasPages = max(unit, pager.PageSize()), true
	}
	d.limit = min(limit, d.info.Capacity, maxLimit)
	if d.limit < int64(unit) {
		return fmt.Errorf("%w: %v: the limit, %d, is less than one page of %d (the capacity is %d)",
			core.ErrInvalid, d.info.Place, d.limit, unit, d.info.Capacity)
	}
	d.limitUnit = int64(unit)
	d.limit -= d.limit % d.limitUnit
	return nil
}

// took counts a page or chunk that the device has given.
func (d *driver) took(block core.Block) {
	d.calls++
	d.reserved += int64(block.Size)
	d.peak = max(d.peak, d.reserved+d.counted())
	_, isZero := d.device.(interface{ GivesZeros() })
	d.contents.cameFromDevice(block, isZero)
}

func (d *driver) returned(size int) {
	d.calls++
	d.reserved -= int64(size)
	d.gaveBack += int64(size)
	d.noteReturned(size, d.isOnHeap())
}

// A driverRefusal is a lack of memory for which the limit had room: somebody else has filled the machine or the card.
type driverRefusal struct{ error }

func (r driverRefusal) Unwrap() error { return r.error }

// IsDriverRefusal reports whether an error of a Memory is a lack of memory for which the limit had room.
func IsDriverRefusal(err error) bool {
	_, is := err.(driverRefusal) //nolint:errorlint // nothing wraps it, and errors.As would allocate at every refusal
	return is
}

// blame marks an allocator's error if the driver's refusal has caused it. It goes by the flag, and not by the error that the allocator
// was given, since a user's allocator may return one of its own.
func (d *driver) blame(err error) error {
	if err != nil && d.refused {
		return driverRefusal{err}
	}
	return err
}

// raw is the core.Allocator of a driver: one driver call for each request.
type raw struct{ d *driver }

func (r raw) Alloc(size int) (core.Block, error) {
	d := r.d
	d.refused = false
	switch {
	case size == 0:
		return core.Block{}, nil
	case size < 0:
		return core.Block{}, fmt.Errorf("%w: %v: size %d is negative", core.ErrInvalid, d.info.Place, size)
	case int64(size) > d.limit:
		return core.Block{}, d.tooLarge(size)
	case size < d.leastChunk || d.mostChunk > 0 && int64(size) > d.mostChunk:
		return core.Block{}, core.ErrOutOfMemory
	case d.fetchFrom > 0 && size >= d.fetchFrom:
		return d.fetch(size)
	case !d.hasRoom(size):
		return core.Block{}, core.ErrOutOfMemory
	}
	if err := d.pass(size, d.isOnHeap()); err != nil {
		return core.Block{}, err
	}
	block, err := d.device.Alloc(size)
	if err != nil {
		d.refused = errors.Is(err, core.ErrOutOfMemory)
		return core.Block{}, fault.Classify(d.info.Place, err)
	}
	if int64(block.Size) > d.space()-d.reserved {
		// The device rounded up, past the limit.
		return core.Block{}, errors.Join(core.ErrOutOfMemory, fault.Classify(d.info.Place, d.device.Free(block)))
	}
	d.blocks[block] = struct{}{}
	d.chunks++
	d.took(block)
	return block, nil
}

func (r raw) Free(block core.Block) error {
	d := r.d
	if block == (core.Block{}) {
		return nil
	}
	if _, ours := d.blocks[block]; !ours {
		return fmt.Errorf("%w: %v: no block of %d bytes at %#x", core.ErrFreed, d.info.Place, block.Size, block.Addr)
	}
	if d.info.FreeWaits {
		d.freeOutside(block)
		return nil
	}
	if err := d.device.Free(block); err != nil {
		return fault.Classify(d.info.Place, err)
	}
	delete(d.blocks, block)
	d.returned(block.Size)
	return nil
}

func (raw) Flush() error { return nil }

// giveBackAll goes on whatever fails. It changes nothing in the driver, so it may run outside a turn.
func (d *driver) giveBackAll() error {
	d.running.Wait()
	var errs []error
	call := func(work func() error) { errs = append(errs, fault.Shield(d.info.Place, work)) }
	for block := range d.blocks {
		call(func() error { return d.device.Free(block) })
	}
	for _, region := range d.regions {
		call(func() error { return d.device.(devices.Pager).Release(region) })
	}
	return errors.Join(errs...)
}

// closed accounts for giveBackAll.
func (d *driver) closed() {
	if d.reserved > 0 {
		d.calls += int64(max(len(d.blocks), 1))
	}
	d.noteReturned(int(d.reserved), d.isOnHeap())
	d.reserved, d.blocks, d.paged = 0, nil, nil
}

func (d *driver) tooLarge(size int) error {
	return fmt.Errorf("%w: %v: %d bytes asked, and the limit is %d", core.ErrTooLarge, d.info.Place, size, d.limit)
}
