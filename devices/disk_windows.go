package devices

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/windows"
)

// createNameless comes as near as Windows allows: nobody else can open the file, and the system removes it with its handle, after
// a kill too.
func createNameless(dir string) (*os.File, error) {
	path := filepath.Join(dir, "allot-"+rand.Text()+".disk")
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return nil, err
	}
	const access, shareNothing = windows.GENERIC_READ | windows.GENERIC_WRITE, 0
	handle, err := windows.CreateFile(name, access, shareNothing, nil, windows.CREATE_NEW, windows.FILE_FLAG_DELETE_ON_CLOSE, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(handle), path), nil
}

// preallocate has no call for a range of a sparse file.
func preallocate(*os.File, int64, int64) error { return errors.ErrUnsupported }

// punchHole first makes the file sparse, which FAT refuses. Any other file would get zeros written instead.
func punchHole(f *os.File, offset, size int64) error {
	handle := windows.Handle(f.Fd())
	var returned uint32
	if err := windows.DeviceIoControl(handle, windows.FSCTL_SET_SPARSE, nil, 0, nil, 0, &returned, nil); err != nil {
		return err
	}
	hole := struct{ start, end int64 }{offset, offset + size} // FILE_ZERO_DATA_INFORMATION
	in := (*byte)(unsafe.Pointer(&hole))
	return windows.DeviceIoControl(handle, windows.FSCTL_SET_ZERO_DATA, in, uint32(unsafe.Sizeof(hole)), nil, 0, &returned, nil)
}

func readFileSystem(f *os.File) (fileSystem, error) {
	dir, _ := filepath.Split(f.Name()) // with the last backslash, which a network path needs
	name, err := windows.UTF16PtrFromString(dir)
	if err != nil {
		return fileSystem{}, err
	}
	var free, size uint64
	err = windows.GetDiskFreeSpaceEx(name, &free, &size, nil)
	return fileSystem{size: int64(size), free: int64(free)}, err
}

func isDiskFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL) ||
		errors.Is(err, windows.ERROR_DISK_QUOTA_EXCEEDED) || errors.Is(err, windows.ERROR_FILE_TOO_LARGE)
}
