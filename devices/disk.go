package devices

// This file is Disk.
//
// The problem: in a file as long as the capacity, freed room can be split into gaps that are each too small for the next buffer.
//
// The rule: a Disk is a Pager whose addresses are offsets, plus diskFirstAddress, in a sparse file that may be far longer than the
// capacity. Commit takes the file system's blocks, and Decommit punches a hole. So a gap costs offsets, and no disk.
//
// For example, with a capacity of 3M, three buffers of 1M are at the offsets 0, 1M and 2M, and the first and last are freed. One
// of 2M then goes at 2M, and a hole is punched at 0. The file is 4M long, and has 3M of blocks.

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"

	"github.com/allot/allot/core"
)

const (
	// The address of offset 0. It is far from 0, so that no buffer looks like a nil pointer.
	diskFirstAddress = 1 << 40
	// A write holds the file's lock in the kernel, and a Commit needs that lock in a turn. So no single write is long.
	diskWriteStep = 1 << 20
	// On tmpfs a signal undoes a whole fallocate, so a long one might never finish. A disk only notes extents, which is quick.
	commitStepInMemory, commitStepOnDisk = 2 << 20, 1 << 30
)

type disk struct {
	info               Info
	file               *os.File
	inMemory, hasHoles bool

	mu        sync.Mutex // Free runs beside the other calls
	addresses *core.BestFit
	reserved  map[core.Block]bool
}

// Disk returns room in a nameless file in dir: a place to spill to. Its buffers are reached by ReadAt, WriteAt and Copy, and have no
// Bytes, since the file is never mapped. Nothing is left after Close or a kill. Its capacity is at most the size of the file system.
//
// A full disk is core.ErrOutOfMemory, and a failed one core.ErrDevice. Linux takes the blocks at allocation. Where that cannot be
// done, a write may be the first to find the disk full. Where holes cannot be punched, blocks go back only at Close.
//
// Disk gives the file system's errors, and core.ErrInvalid for a capacity below one page.
func Disk(dir string, capacity int64, opts ...Option) (Device, error) {
	info := describe("disk", capacity, hostAlignment, opts)
	info.FreeWaits = true // to drop a large file takes long, so keep that out of the turns
	return makeIn(dir, info, openDisk)
}

func openDisk(dir string, info Info) (Device, error) {
	f, err := createNameless(dir)
	if err != nil {
		return nil, err
	}
	system, err := readFileSystem(f)
	if err == nil {
		info.Capacity, err = system.fit(min(info.Capacity, mostFileBytes), os.Getpagesize())
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	d := &disk{info: info, file: f, inMemory: system.inMemory, reserved: map[core.Block]bool{}}
	d.addresses = core.NewBestFit(core.Block{Addr: diskFirstAddress, Size: mostFileBytes})
	d.hasHoles = punchHole(f, 0, int64(d.PageSize())) == nil
	return d, nil
}

func (d *disk) Info() Info  { return d.info }
func (*disk) PageSize() int { return os.Getpagesize() }

// InMemory tells the actor that the pages count as the process's memory, as they do on tmpfs.
func (d *disk) InMemory() bool { return d.inMemory }

// Available tells the actor how many more bytes Commit could get now, whatever the capacity. Any goroutine may call it.
func (d *disk) Available() (int64, error) {
	free, err := availableIn(d.file, d.info.Place, d.PageSize())
	if err != nil || d.hasHoles || free == math.MaxInt64 {
		return free, err
	}
	// The file has kept the blocks of every Decommit, and they can serve again. It is better to promise too much than to strand them.
	stat, err := d.file.Stat()
	if err != nil {
		return 0, fmt.Errorf("%w: %v: cannot read the length of the file: %w", core.ErrDevice, d.info.Place, err)
	}
	return free + stat.Size(), nil
}

func offsetOnDisk(addr uintptr) int64 { return int64(addr) - diskFirstAddress }

// failed tells a full disk from one that has failed.
func (d *disk) failed(action string, size int, err error) error {
	if isDiskFull(err) {
		return d.info.failed(core.ErrOutOfMemory, action, size, err)
	}
	return d.info.failed(core.ErrDevice, action, size, err)
}

func (d *disk) ReadAt(p []byte, addr uintptr) error {
	n, err := d.file.ReadAt(p, offsetOnDisk(addr))
	if errors.Is(err, io.EOF) { // where Commit takes no blocks, the file ends at the last write
		clear(p[n:])
		return nil
	}
	return d.failed("read", len(p), err)
}

func (d *disk) WriteAt(p []byte, addr uintptr) error {
	for done := 0; done < len(p); done += diskWriteStep {
		part := p[done:min(done+diskWriteStep, len(p))]
		if _, err := d.file.WriteAt(part, offsetOnDisk(addr)+int64(done)); err != nil {
			return d.failed("write", len(p), err)
		}
	}
	return nil
}

func (d *disk) Reserve(size int) (core.Block, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	b, err := d.addresses.Alloc(size)
	if err != nil {
		return core.Block{}, fmt.Errorf("%w: %v: the file has no %d offsets", core.ErrOutOfMemory, d.info.Place, size)
	}
	d.reserved[b] = true
	return b, nil
}

func (d *disk) Release(b core.Block) error {
	d.mu.Lock()
	isOurs := d.reserved[b]
	d.mu.Unlock()
	if !isOurs {
		return d.info.notOurs(b)
	}
	if err := d.Decommit(b); err != nil { // without the lock, since it can be slow
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.reserved, b)
	return d.addresses.Free(b)
}

func (d *disk) Commit(b core.Block) error {
	step := commitStepOnDisk
	if d.inMemory {
		step = commitStepInMemory
	}
	for done := 0; done < b.Size; done += step {
		size := min(step, b.Size-done)
		err := preallocate(d.file, offsetOnDisk(b.Addr)+int64(done), int64(size))
		if errors.Is(err, errors.ErrUnsupported) {
			return d.expectRoom(b.Size)
		}
		if err != nil {
			undoErr := d.Decommit(core.Block{Addr: b.Addr, Size: done + size}) // a call that fails may keep some blocks
			return errors.Join(d.failed("commit", b.Size, err), undoErr)
		}
	}
	return nil
}

// expectRoom stands in for taking blocks ahead, where only a write can take them.
func (d *disk) expectRoom(size int) error {
	free, err := d.Available()
	if err == nil && free < int64(size) {
		return fmt.Errorf("%w: %v: %d bytes asked, and the file system has %d free", core.ErrOutOfMemory, d.info.Place, size, free)
	}
	return err
}

func (d *disk) Decommit(b core.Block) error {
	if !d.hasHoles {
		return nil
	}
	err := punchHole(d.file, offsetOnDisk(b.Addr), int64(b.Size))
	if isDiskFull(err) { // to split an extent can need a block; the pages serve again all the same
		return nil
	}
	return d.failed("give back", b.Size, err)
}

func (d *disk) Alloc(size int) (core.Block, error) {
	return allocPages(d, d.info.Place, d.info.Capacity, size)
}

func (d *disk) Free(b core.Block) error { return d.Release(b) }

func (d *disk) Close() error {
	if err := d.file.Close(); err != nil {
		return fmt.Errorf("%w: %v: %w", core.ErrDevice, d.info.Place, err)
	}
	return nil
}
