package actors

import (
	"io"
	"time"

	"github.com/allot/allot/actors/internal/device"
	"github.com/allot/allot/core"
)

// Option configures SpawnDevice.
type Option struct {
	apply func(*device.Settings)
}

// WithName sets the id of the actor's PID. By default one is made up.
func WithName(name string) Option { return Option{func(s *device.Settings) { s.Name = name }} }

// WithLimit sets the most bytes that the device may hold, cache included. It is rounded down to whole pages, and to the
// device's capacity, which is the default.
func WithLimit(bytes int64) Option { return Option{func(s *device.Settings) { s.Limit = bytes }} }

// WithMaxWaiters sets how many requests may wait, on the device and in each share apart.
// Further ones get core.ErrOutOfMemory at once. The default is 1<<20.
func WithMaxWaiters(n int) Option { return Option{func(s *device.Settings) { s.MaxWaiters = n }} }

// WithIdleRelease has cached memory go back once it has been idle for that long, and at most a quarter longer. The default is
// 10 s on Host, File and Disk, and never, as with any negative value, elsewhere. An allocator from WithAllocator is flushed once nothing
// was freed for that long.
func WithIdleRelease(after time.Duration) Option {
	return Option{func(s *device.Settings) { s.IdleAfter = &after }}
}

// WithStacks records where each buffer was allocated, for Live and LeakError, at the cost of a walk of the stack.
func WithStacks() Option { return Option{func(s *device.Settings) { s.Stacks = true }} }

// WithChecks finds misuse of host memory, in the device and its pools: freed memory is poisoned and held back for a
// while, and a guard follows each buffer. A write past the end is found at the Free, and a write after Free at the latest
// by Close. Each goes to report, outside any turn and perhaps concurrently, as a core.ErrInvalid with the allocating and
// freeing stacks.
//
// The checks change neither what fits nor Stats, but take real memory beyond the limit. They turn stacks on, and do
// nothing else for memory that the CPU cannot address. A nil report turns them off.
func WithChecks(report func(error)) Option {
	return Option{func(s *device.Settings) { s.Checks = report }}
}

// WithLog writes each allocation, free and refusal to w, as the CSV that examples/replay reads. A slow or failing w never
// stalls the device: the events that are lost leave a gap row. Close waits up to two seconds for the last rows, and does
// not close w. If that time runs out, or a write has failed, Close closes the device all the same, and gives an error that says so.
func WithLog(w io.Writer) Option { return Option{func(s *device.Settings) { s.Log = w }} }

// WithAllocator replaces the default placement by the allocator that build returns. Each request to raw is one driver
// call, under the limit, and Close returns whatever was taken from it. Use raw only in build and in the allocator's
// own methods. These run in the actor's turns, so they must not block or call the Device. They get sizes as requested.
func WithAllocator(build func(raw core.Allocator) (core.Allocator, error)) Option {
	return Option{func(s *device.Settings) { s.Build = build }}
}
