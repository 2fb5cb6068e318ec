//go:build linux || darwin

package devices

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/sys/unix"
)

// A File's file is locked for as long as its process has it.
var fileName = regexp.MustCompile(`^allot-[A-Z2-7]{26}\.mem$`)

func tryLock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

// isNamed reports whether an open file is still the one at its path.
func isNamed(f *os.File) bool {
	open, openErr := f.Stat()
	named, namedErr := os.Lstat(f.Name())
	return openErr == nil && namedErr == nil && os.SameFile(open, named)
}

// createLocked gives nil and no error if another File took the new one for a leftover before it was locked.
func createLocked(dir string) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(dir, "allot-"+rand.Text()+".mem"), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	switch err := tryLock(f); {
	case err == nil && isNamed(f):
		return f, nil
	case err == nil || errors.Is(err, unix.EWOULDBLOCK):
		return nil, f.Close()
	default:
		return nil, errors.Join(err, os.Remove(f.Name()), f.Close())
	}
}

// removeLeftovers passes over whatever it cannot read or remove.
func removeLeftovers(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.Type().IsRegular() || !fileName.MatchString(entry.Name()) {
			continue
		}
		f, err := os.OpenFile(filepath.Join(dir, entry.Name()), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
		if err != nil {
			continue
		}
		var stat unix.Stat_t
		if unix.Fstat(int(f.Fd()), &stat) == nil && int(stat.Uid) == os.Geteuid() && tryLock(f) == nil {
			_ = os.Remove(f.Name())
		}
		_ = f.Close()
	}
}
