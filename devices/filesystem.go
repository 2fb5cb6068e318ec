package devices

// This file has what File and Disk both need to know of the file system that they are on.

import (
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/allot/allot/core"
)

// The largest file of ext4.
const mostFileBytes = 1 << 44

// A fileSystem is one reading of the file system that has the file.
type fileSystem struct {
	size, free int64 // in bytes; a size of 0 says that it has no bound
	inMemory   bool
	// FALLOC_FL_ZERO_RANGE keeps the blocks. XFS, for one, frees them and allocates again, and another file may take them in between.
	zerosInPlace bool
}

// fit lowers a capacity to the whole units that the file system has.
func (s fileSystem) fit(capacity int64, unit int) (int64, error) {
	if s.size == 0 {
		return capacity, nil
	}
	if s.size < int64(unit) {
		return 0, fmt.Errorf("%w: the file system has %d bytes, and needs at least %d", core.ErrOutOfMemory, s.size, unit)
	}
	return min(capacity, s.size&^int64(unit-1)), nil
}

// availableIn gives the bytes of the whole units that are free in the file system of f.
func availableIn(f *os.File, place core.Place, unit int) (int64, error) {
	system, err := readFileSystem(f)
	if err != nil {
		return 0, fmt.Errorf("%w: %v: cannot read the free space of the file system: %w", core.ErrDevice, place, err)
	}
	if system.size == 0 {
		return math.MaxInt64, nil
	}
	return system.free &^ int64(unit-1), nil
}

// makeIn checks the capacity, and has open make the device in dir.
func makeIn(dir string, info Info, open func(string, Info) (Device, error)) (Device, error) {
	if info.Capacity < int64(os.Getpagesize()) {
		return nil, fmt.Errorf("%w: %v: a capacity of %d is less than one page", core.ErrInvalid, info.Place, info.Capacity)
	}
	var d Device
	absolute, err := filepath.Abs(dir) // the process may change its directory later
	if err == nil {
		d, err = open(absolute, info)
	}
	if err != nil {
		return nil, fmt.Errorf("allot: %v: cannot make a file in %q: %w", info.Place, dir, err)
	}
	return d, nil
}
