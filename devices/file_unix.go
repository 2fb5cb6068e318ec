//go:build linux || darwin

package devices

import (
	"errors"
	"fmt"
	"os"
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
// hole, which frees the blocks and makes the range read as zeros. file_pieces_unix.go says which blocks.
//
// For example, two Reserves of 1G map the offsets from 0 and from 1G, in a file of 2G that has no blocks. A Commit of the first 4M
// of the second mapping allocates 4M of blocks at offset 1G.

type file struct {
	direct.Memory
	info    Info
	file    *os.File
	offsets *core.BestFit

	inMemory, zerosInPlace bool              // as in fileSystem
	pieces                 map[int64]pageSet // on a disk, the committed pages of each piece that has any, by its offset

	mu     sync.RWMutex // FileOffset runs beside the calls that change it
	mapped []*fileMapping
	length int64
}

type fileMapping struct {
	mapping
	inFile core.Block
}

func openFile(dir string, info Info) (Device, error) {
	locked, err := createLocked(dir)
	if err != nil {
		return nil, err
	}
	f := &file{info: info, file: locked, pieces: map[int64]pageSet{}, offsets: core.NewBestFit(core.Block{Size: mostFileBytes})}
	if err := punchHole(f.file, 0, int64(f.PageSize())); err != nil {
		return nil, errors.Join(fmt.Errorf("the file system cannot punch holes: %w", err), f.Close())
	}
	if err := f.fitFileSystem(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// fitFileSystem learns the kind of the file system, and lowers the capacity to its size.
func (f *file) fitFileSystem() error {
	system, err := readFileSystem(f.file)
	if err != nil {
		return err
	}
	f.inMemory, f.zerosInPlace = system.inMemory, system.zerosInPlace
	f.info.Capacity, err = system.fit(f.info.Capacity, f.unit())
	return err
}

// unit is how many bytes get their blocks together.
func (f *file) unit() int {
	if f.inMemory {
		return f.PageSize()
	}
	return pieceSize
}

// InMemory tells the actor that the pages count as the process's memory, as they do on tmpfs.
func (f *file) InMemory() bool { return f.inMemory }

// Available tells the actor how many more bytes Commit could get now, whatever the capacity. Any goroutine may call it. It leaves out
// the spare pages of pieces in use, since they serve only a Commit of those very pages.
func (f *file) Available() (int64, error) { return availableIn(f.file, f.info.Place, f.unit()) }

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
	inFile, err := f.offsets.Alloc((size + f.unit() - 1) & -f.unit()) // so that no two mappings share a piece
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
		for piece := range stretchAt(offset, m.inFile.Size).byPiece() {
			delete(f.pieces, piece)
		}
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
	if err == nil {
		err = f.back(stretchAt(offset, b.Size))
	}
	return f.failed(core.ErrOutOfMemory, "commit", b.Size, err)
}

func (f *file) Decommit(b core.Block) error {
	m, offset := f.find(b.Addr)
	if m == nil {
		return f.info.notOurs(b)
	}
	return f.failed(core.ErrDevice, "decommit", b.Size, f.unback(b, stretchAt(offset, b.Size)))
}

func (f *file) Alloc(size int) (core.Block, error) {
	return allocPages(f, f.info.Place, f.info.Capacity, size)
}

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

// readFileSystem asks through the open file, which works when that has no name. Control makes that safe beside Close.
func readFileSystem(f *os.File) (fileSystem, error) {
	raw, err := f.SyscallConn()
	if err != nil {
		return fileSystem{}, err
	}
	var stat unix.Statfs_t
	closed := raw.Control(func(fd uintptr) { err = unix.Fstatfs(int(fd), &stat) })
	return describeFileSystem(&stat), errors.Join(closed, err)
}
