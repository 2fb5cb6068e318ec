package process

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// BenchmarkIdleDevice gives the part of a core that a process with one idle device uses.
func BenchmarkIdleDevice(b *testing.B) {
	used := func() time.Duration {
		var usage syscall.Rusage
		require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	Free(b, Alloc(b, PlainDevice(b, devices.Host()), MiB))
	before := used()
	for b.Loop() {
		time.Sleep(5 * time.Second)
	}
	b.ReportMetric(100*float64(used()-before)/float64(b.Elapsed()), "%core")
}
