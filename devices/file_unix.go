//go:build linux || darwin

package devices

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
	"github.com/allot/allot/devices/internal/direct"
)

// This file is File: Host's Reserve, Commit, Decommit and Release, on ranges of one sparse file.
//
// The problem: a write to a mapped hole of a file makes the file system find a block. If it has none, the process gets a SIGBUS.
//
// The rule: Commit allocates the file's blocks before anybody writes, so that a full file system is an error. Decommit punches a
// hole, which frees the blocks and makes the range read as zeros.
//
// For example, two Reserves of 1G map the offsets from 0 and from 1G, in a file of 2G that has no blocks. A Commit of the first 4M
// of the second mapping allocates 4M of blocks at offset 1G.

// The largest file of ext4.
const mostFileBytes = 1 << 44

type file struct {
	direct.Memory
	info    Info
	file    *os.File
	offsets *core.BestFit

	mu     sync.RWMutex // FileOffset runs beside the calls that change it
	mapped []*fileMapping
	length int64
}

type fileMapping struct {
	mapping
	inFile core.Block
}

func openFile(dir string, info Info) (Device, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	removeLeftovers(dir)
	f := &file{info: info, offsets: core.NewBestFit(core.Block{Size: mostFileBytes})}
	for f.file == nil && err == nil {
		f.file, err = createLocked(dir)
	}
	if err != nil {
		return nil, err
	}
	if err := punchHole(f.file, 0, int64(f.PageSize())); err != nil {
		return nil, errors.Join(fmt.Errorf("the file system cannot punch holes: %w", err), f.Close())
	}
	return f, nil
}

func (f *file) Info() Info  { return f.info }
func (*file) PageSize() int { return os.Getpagesize() }

// GivesZeros tells the actor that it need not clear a page that was just committed.
func (*file) GivesZeros() {}

func (f *file) failed(kind error, action string, size int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %v: cannot %s %d bytes of %s: %w", kind, f.info.Place, action, size, f.file.Name(), err)
}

func (f *file) Reserve(size int) (core.Block, error) {
	inFile, err := f.offsets.Alloc((size + f.PageSize() - 1) & -f.PageSize())
	if err != nil {
		return core.Block{}, err
	}
	if end := int64(inFile.Addr) + int64(inFile.Size); end > f.length {
		err = f.file.Truncate(end)
		if err == nil {
			f.length = end
		}
	}
	var p unsafe.Pointer
	if err == nil {
		p, err = unix.MmapPtr(int(f.file.Fd()), int64(inFile.Addr), nil, uintptr(size), unix.PROT_NONE, unix.MAP_SHARED)
	}
	if err != nil {
		return core.Block{}, errors.Join(f.failed(core.ErrOutOfMemory, "reserve", size, err), f.offsets.Free(inFile))
	}
	b := core.Block{Addr: uintptr(p), Size: size}
	adviseReserved(bytesOf(b), false)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.mapped = append(f.mapped, &fileMapping{mapping{Block: b}, inFile})
	return b, nil
}

// find gives the mapping that has an address, or nil, and its offset in the file.
func (f *file) find(addr uintptr) (*fileMapping, int64) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for _, m := range f.mapped {
		if addr-m.Addr < uintptr(m.Size) {
			return m, int64(m.inFile.Addr + addr - m.Addr)
		}
	}
	return nil, 0
}

// OSFile and FileOffset are for the actor, which tells other processes where a buffer is.
func (f *file) OSFile() *os.File { return f.file }

func (f *file) FileOffset(addr uintptr) (offset int64, found bool) {
	m, offset := f.find(addr)
	return offset, m != nil
}

func (f *file) Release(b core.Block) error {
	m, offset := f.find(b.Addr)
	if m == nil || m.Block != b {
		return f.info.notOurs(b)
	}
	// After an error the caller still has b, and may use it. So unmap b last, and only if all else went well.
	err := punchHole(f.file, offset, int64(m.inFile.Size))
	if err == nil {
		err = releasePages(b)
	}
	if err != nil {
		return f.failed(core.ErrDevice, "release", b.Size, err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.mapped = slices.DeleteFunc(f.mapped, func(other *fileMapping) bool { return other == m })
	return f.offsets.Free(m.inFile)
}

func (f *file) Commit(b core.Block) error {
	m, offset := f.find(b.Addr)
	if m == nil {
		return f.info.notOurs(b)
	}
	err := m.commit(b)
	const step = 8 << 20 // a signal can undo a whole fallocate, so one large call might never finish
	for done := 0; done < b.Size && err == nil; done += step {
		err = allocateBlocks(f.file, offset+int64(done), int64(min(step, b.Size-done)))
	}
	if err != nil {
		err = errors.Join(err, punchHole(f.file, offset, int64(b.Size)))
	}
	return f.failed(core.ErrOutOfMemory, "commit", b.Size, err)
}

func (f *file) Decommit(b core.Block) error {
	m, offset := f.find(b.Addr)
	if m == nil {
		return f.info.notOurs(b)
	}
	return f.failed(core.ErrDevice, "decommit", b.Size, punchHole(f.file, offset, int64(b.Size)))
}

func (f *file) Alloc(size int) (core.Block, error) { return allocPages(f, f.info, size) }

func (f *file) Free(b core.Block) error { return f.Release(b) }

// Close does not shorten the file, since a process that still maps it would get a SIGBUS.
func (f *file) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range f.mapped {
		cause := errors.Join(punchHole(f.file, int64(m.inFile.Addr), int64(m.inFile.Size)), releasePages(m.Block))
		err = errors.Join(err, f.failed(core.ErrDevice, "release", m.Size, cause))
	}
	f.mapped = nil
	if isNamed(f.file) {
		err = errors.Join(err, os.Remove(f.file.Name()))
	}
	return errors.Join(err, f.file.Close())
}
