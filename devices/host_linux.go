package devices

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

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

func hostCapacity() int64 {
	var system unix.Sysinfo_t
	if unix.Sysinfo(&system) != nil {
		return 0
	}
	return min(int64(system.Totalram)*int64(system.Unit), cgroupLimit(os.DirFS("/")))
}

// cgroupLimit gives the lowest memory limit on this process's cgroup and its ancestors, in version 1 or 2. A container
// may see only the top of that path, so a file that cannot be read sets no limit.
func cgroupLimit(root fs.FS) int64 {
	limit := int64(math.MaxInt64)
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		mount, file := "sys/fs/cgroup", "memory.max"
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		} else if controllers != "" {
			continue
		}
		for dir := path.Join(mount, path.Clean("/"+group)); len(dir) >= len(mount); dir = path.Dir(dir) {
			text, _ := fs.ReadFile(root, path.Join(dir, file))
			if bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				limit = min(limit, bytes)
			}
		}
	}
	return limit
}
