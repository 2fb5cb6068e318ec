//go:build linux || darwin

package devices

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// createAndUnlink makes a file as File does, and removes its name. A kill in between leaves an empty file, which the next call removes.
func createAndUnlink(dir string) (*os.File, error) {
	f, err := createLocked(dir)
	if err != nil {
		return nil, err
	}
	if err := os.Remove(f.Name()); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// isDiskFull also covers a quota, and a limit on the length of a file.
func isDiskFull(err error) bool {
	return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EFBIG) || errors.Is(err, unix.ENOMEM)
}
