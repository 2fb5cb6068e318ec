package sharedfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// The lock is of the open file description, and not of the process. So two mappings in one process, the server's own included, are
// told apart, and it does not matter in which PID namespace the client is.

// lock describes a lock on the mark's byte. That mostly lies far past the end of the file, which locks allow.
func (mark Mark) lock(kind int16) *unix.Flock_t {
	return &unix.Flock_t{Type: kind, Start: int64(mark.Connection >> 2), Len: 1}
}

func (mark Mark) take(file *os.File) error {
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, mark.lock(unix.F_RDLCK))
}

// drop does not leave the lock to the file's Close, since a child that is being forked shares the description for a moment.
func (mark Mark) drop(file *os.File) error {
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, mark.lock(unix.F_UNLCK))
}

func (mark Mark) isHeld(file *os.File, _ bool) bool {
	probe := mark.lock(unix.F_WRLCK)
	err := unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, probe)
	return err != nil || probe.Type != unix.F_UNLCK
}
