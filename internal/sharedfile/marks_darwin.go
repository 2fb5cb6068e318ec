package sharedfile

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// On macOS a lock on a byte would conflict with the server's flock of the whole file. But all processes there share one space of
// ids, so the mark is the client's process itself.

func (Mark) take(*os.File) error { return nil }
func (Mark) drop(*os.File) error { return nil }

func (mark Mark) isHeld(_ *os.File, detached bool) bool {
	return !detached && mark.Process > 0 && !errors.Is(unix.Kill(mark.Process, 0), unix.ESRCH)
}
