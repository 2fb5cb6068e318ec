package devices

// File returns host memory in a sparse file that it makes in dir, for this user only, and removes at Close. On tmpfs that is memory
// which other processes can map: see actors.Buffer.File and actors.WithMapping. To spill to a disk, use Disk. It commits real
// blocks, so a full file system is core.ErrOutOfMemory and never a SIGBUS, unless that copies on write. Its capacity is at most
// the size of the file system. On a disk it takes blocks in pieces of 2 MiB.
//
// Whoever can open the file can read and write all of the device. Use one device for each party that is trusted differently.
//
// File also removes the files that killed processes left in dir: those of this user and its own name pattern, which nobody has
// locked. It gives the file system's errors, core.ErrInvalid for a capacity below one page, and errors.ErrUnsupported on Windows or
// where holes cannot be punched.
func File(dir string, capacity int64, opts ...Option) (Device, error) {
	return makeIn(dir, describe("file", capacity, hostAlignment, opts), openFile)
}
