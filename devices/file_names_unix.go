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

// The problem: a process that is killed leaves its File's file behind, and on tmpfs that file keeps its memory.
//
// The rule: a process holds a lock on its file, which the kernel drops when the process ends. So a file with our name pattern that
// can be locked is a leftover, and the next File in that directory removes it.
//
// For example, process A creates its file, and before A locks it, process B takes it for a leftover and removes it. A then finds
// the lock taken or the name gone, and starts again with a new name.

// fileName matches the names that createLocked makes.
var fileName = regexp.MustCompile(`^allot-[A-Z2-7]{26}\.mem$`)

func tryLock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

// isNamed reports whether an open file is still the one at its path.
func isNamed(f *os.File) bool {
	open, openErr := f.Stat()
	named, namedErr := os.Lstat(f.Name())
	return openErr == nil && namedErr == nil && os.SameFile(open, named)
}

// createLocked removes the leftovers in dir, and makes a new file there that it has locked.
func createLocked(dir string) (*os.File, error) {
	removeLeftovers(dir)
	for {
		f, err := os.OpenFile(filepath.Join(dir, "allot-"+rand.Text()+".mem"), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return nil, err
		}
		switch err := tryLock(f); {
		case err == nil && isNamed(f):
			return f, nil
		case err != nil && !errors.Is(err, unix.EWOULDBLOCK):
			return nil, errors.Join(err, os.Remove(f.Name()), f.Close())
		}
		if err := f.Close(); err != nil { // another process took the file for a leftover
			return nil, err
		}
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
