// Package sharedfile lets a client map the file of a devices.File in another process on its machine.
package sharedfile

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"unsafe"
)

// Memory is a medium whose bytes are in a file.
type Memory interface {
	OSFile() *os.File
	// FileOffset gives the place of an address in the file.
	FileOffset(addr uintptr) (offset int64, found bool)
}

// Mapping is the client's view of the file: a Memory, and a medium that the CPU can address.
type Mapping struct {
	file *os.File
	mark Mark

	mu     sync.Mutex
	views  *[][]byte // each of the whole file as long as it then was; the earlier ones stay, since slices point into them
	closed atomic.Pointer[error]
}

// Open opens the file at path, if it is the one of which the server gave that Identity. It holds the mark until Close.
func Open(path, identity string, mark Mark) (*Mapping, error) {
	notOwn := fmt.Errorf("%s here is not the device's own file; is the device on another machine, or was the file removed?", path)
	if info, err := os.Lstat(path); err != nil || identityOf(info) != identity { // nothing else is even opened
		return nil, errors.Join(notOwn, err)
	}
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if Identity(file) != identity {
		return nil, errors.Join(notOwn, file.Close())
	}
	if err := mark.take(file); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot lock %s, so the device could not tell when this process has let go of it: %w", path, err), file.Close())
	}
	m := &Mapping{file: file, mark: mark, views: new([][]byte)}
	runtime.AddCleanup(m, unmapAll, m.views)
	return m, nil
}

// Path gives the path of an open file, unless that no longer leads to it: a cleaner of temporary files may remove it at any time.
func Path(file *os.File) (string, error) {
	open, err := file.Stat()
	if err != nil {
		return "", err
	}
	named, err := os.Lstat(file.Name())
	if err != nil {
		return "", fmt.Errorf("the device's file was removed, or is out of reach: %w", err)
	}
	if !os.SameFile(open, named) {
		return "", fmt.Errorf("the device's file was removed, and %s is now another file", file.Name())
	}
	return file.Name(), nil
}

// Identity tells an open file from every other on any machine.
func Identity(file *os.File) string {
	info, err := file.Stat()
	if err != nil {
		return ""
	}
	return identityOf(info)
}

// Addr gives the address of a range of the file.
func (m *Mapping) Addr(offset int64, size int) (uintptr, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	end := offset + int64(size)
	if m.Err() != nil || offset < 0 || end < offset {
		return 0, fmt.Errorf("%d bytes at %d of %s are not mapped", size, offset, m.file.Name())
	}
	for _, view := range *m.views {
		if end <= int64(len(view)) {
			return addressOf(view) + uintptr(offset), nil
		}
	}
	info, err := m.file.Stat()
	if err != nil || info.Size() < end {
		return 0, errors.Join(fmt.Errorf("%s ends before %d", m.file.Name(), end), err)
	}
	view, err := mapFile(m.file, int(info.Size()))
	if err != nil {
		return 0, err
	}
	*m.views = append(*m.views, view)
	return addressOf(view) + uintptr(offset), nil
}

func addressOf(p []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(p))) }

// OSFile implements Memory.
func (m *Mapping) OSFile() *os.File { return m.file }

// FileOffset implements Memory.
func (m *Mapping) FileOffset(addr uintptr) (int64, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, view := range *m.views {
		if offset := addr - addressOf(view); offset < uintptr(len(view)) {
			return int64(offset), true
		}
	}
	return 0, false
}

// Bytes implements devices.HostMemory.
func (*Mapping) Bytes(addr uintptr, size int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), size)
}

// ReadAt implements transfer.Medium.
func (m *Mapping) ReadAt(p []byte, addr uintptr) error {
	copy(p, m.Bytes(addr, len(p)))
	return m.Err()
}

// WriteAt implements transfer.Medium.
func (m *Mapping) WriteAt(p []byte, addr uintptr) error {
	copy(m.Bytes(addr, len(p)), p)
	return m.Err()
}

// Err implements transfer.Revocable.
func (m *Mapping) Err() error {
	if why := m.closed.Load(); why != nil {
		return *why
	}
	return nil
}

// Close lets go of the file, once. The addresses stay valid, and private, for as long as a copy or a pool still has the Mapping.
func (m *Mapping) Close(why error) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.closed.CompareAndSwap(nil, &why) {
		return nil
	}
	for _, view := range *m.views {
		err = errors.Join(err, makePrivate(view))
	}
	if err == nil { // otherwise a view still reaches the file, and keeps the mark with it
		err = m.mark.drop(m.file)
	}
	return errors.Join(err, m.file.Close())
}
