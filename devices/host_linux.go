package devices

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/core"
)

// adviseReserved sets up a new mapping: huge pages on or off, no core dump, and no eager locking. It ignores errors, because each only
// says that the kernel lacks the feature that the advice is about.
func adviseReserved(p []byte, huge bool) {
	advice := unix.MADV_NOHUGEPAGE // or the kernel could back 2 MiB around each page, past the limit
	if huge {
		advice = unix.MADV_HUGEPAGE
	}
	_ = unix.Madvise(p, advice)
	_ = unix.Madvise(p, unix.MADV_DONTDUMP)
	if err := unix.Madvise(p[:1], unix.MADV_DONTNEED); errors.Is(err, unix.EINVAL) { // the mapping is locked, by mlockall
		lockOnFault(p)
	}
}

func adviseWritable(p []byte) { _ = unix.Madvise(p, unix.MADV_DODUMP) }

// lockOnFault is for a process that has called mlockall. Its pages stay locked, but only those that it touches exist.
func lockOnFault(p []byte) {
	const onFault = 1
	_, _, _ = unix.Syscall(unix.SYS_MLOCK2, addressOf(p), uintptr(len(p)), onFault)
}

func decommitPages(b core.Block) error {
	p := bytesOf(b)
	if err := unix.Madvise(p, unix.MADV_DONTNEED); !errors.Is(err, unix.EINVAL) {
		return err
	}
	// MADV_DONTNEED refuses locked pages, so unlock them for the call.
	defer lockOnFault(p)
	return errors.Join(unix.Munlock(p), unix.Madvise(p, unix.MADV_DONTNEED))
}
