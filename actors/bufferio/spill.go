package bufferio

// This file chooses between memory and the disk for a Spool's new segment.
//
// The problem: a spool that holds room on the disk and waits for more could wait for another spool that does the same.
//
// The rule: take memory if there is some at once, and else the disk's room if there is some at once. If there is neither, do as a
// spool without a disk does: wait for memory, or fail if that could never come. The one wait for the disk is a short one, while a
// cache that has the disk as a tier gives up its copies.
//
// For example, a spool in a claim of 1M, with a disk of 2M, has its first 1M in memory and the next 2M on the disk. A further byte
// is an error that matches the claim's core.ErrTooLarge and the disk's core.ErrOutOfMemory.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/request"
	"github.com/allot/allot/internal/shell"
)

// SpillTo has each later segment for which there is no room at once, in the device or the claim, go to disk instead of waiting.
// That is usually a devices.Disk, or a share or claim of one. Segments stay where they are, and a write that already waits goes on
// waiting. A nil disk ends the spilling. SpillTo does not block.
//
// If the disk refuses a segment, as a full or closed one does, the write waits for memory after all. If that fails too, the error
// matches both causes, and the spool keeps what it has.
//
// Of the spool's options, the disk gets Tagged, IfSpare, and OwnedBy if it can watch that owner. It gets no default of a claim.
func (s *Spool) SpillTo(disk *actors.Device) {
	if s != nil {
		s.disk.Store(disk)
	}
}

// onDisk gives how many of the segment's bytes are on a disk: all or none.
func (s segment) onDisk() int64 {
	if !s.spilled {
		return 0
	}
	return int64(s.Size())
}

// diskCeiling gives the most that the disk could lend, which is 0 if there is none that works.
func (s *Spool) diskCeiling() int64 {
	disk, err := (*shell.Front)(s.disk.Load()).Backend()
	if err != nil {
		return 0
	}
	ceiling, _ := disk.Ceiling(s.ctx)
	return ceiling
}

// place gives a segment from inMemory, or one of least to most bytes from the disk. The caller sets its start.
func (s *Spool) place(inMemory func(mayWait bool) (actors.Buffer, error), least, most int64, mayWait bool) (segment, error) {
	disk := s.disk.Load()
	if disk == nil {
		b, err := inMemory(mayWait)
		return segment{Buffer: b}, err
	}
	b, err := inMemory(false)
	if !isNoRoom(err) || s.ctx.Err() != nil {
		return segment{Buffer: b}, err
	}
	b, diskErr := s.allocOnDisk(disk, least, most)
	if mayWait && errors.Is(diskErr, core.ErrOutOfMemory) && (*shell.Front)(disk).CanMakeRoom(s.ctx) {
		b, diskErr = s.awaitDisk(disk, least)
	}
	if diskErr == nil {
		s.uncleared = true // the disk may be host memory, which ReadFrom would hand to a reader
		return segment{Buffer: b, spilled: true}, nil
	}
	if mayWait {
		b, err = inMemory(true)
	}
	if err != nil {
		return segment{}, fmt.Errorf("%w; and the spool cannot spill: %w", err, diskErr)
	}
	return segment{Buffer: b}, nil
}

// isNoRoom includes context.Canceled, which Spool.alloc gives if a grant came just as it withdrew the request.
func isNoRoom(err error) bool {
	return errors.Is(err, core.ErrOutOfMemory) || errors.Is(err, core.ErrTooLarge) || errors.Is(err, context.Canceled)
}

// allocOnDisk takes most bytes, or ever fewer down to least, so that the last room of a disk is used too.
func (s *Spool) allocOnDisk(disk *actors.Device, least, most int64) (actors.Buffer, error) {
	for size := most; ; size = max(size/2, least) {
		b, err := s.withDiskOptions(func(opts []actors.AllocOption) (actors.Buffer, error) { return s.tryAlloc(disk, size, opts) })
		if !isNoRoom(err) || size == least {
			return b, err
		}
	}
}

// awaitDisk waits for a cache to make room. That takes at most about a second, after which a cache abandons its copy to a lower tier.
func (s *Spool) awaitDisk(disk *actors.Device, size int64) (actors.Buffer, error) {
	const patience = 2 * time.Second
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	b, err := s.withDiskOptions(func(opts []actors.AllocOption) (actors.Buffer, error) { return disk.Alloc(ctx, int(size), opts...) })
	if errors.Is(err, context.DeadlineExceeded) && s.ctx.Err() == nil { // which must not pass for the end of the user's context
		err = fmt.Errorf("%w: the disk's caches have made no room in %v", core.ErrOutOfMemory, patience)
	}
	return b, err
}

// withDiskOptions makes a request of the disk, with those of the spool's options that the disk can take.
func (s *Spool) withDiskOptions(ask func([]actors.AllocOption) (actors.Buffer, error)) (actors.Buffer, error) {
	const plain = request.Tagged | request.IfSpare
	b, err := ask(s.diskOptions(plain | request.OwnedBy))
	if errors.Is(err, core.ErrInvalid) { // the owner may be on an actor system that the disk cannot watch
		return ask(s.diskOptions(plain))
	}
	return b, err
}

// diskOptions gives the spool's options of some kinds. A clearing would double the writes, and no byte is read before it is written.
func (s *Spool) diskOptions(kinds request.Kind) []actors.AllocOption {
	opts := []actors.AllocOption{actors.Uninitialized(), actors.Growable(0)}
	for i, opt := range s.opts {
		var chosen request.Options
		request.Apply(&chosen, s.opts[i:i+1])
		if chosen.Given&kinds != 0 {
			opts = append(opts, opt)
		}
	}
	return opts
}
