package process

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
)

const total = 384 * MiB

// apart runs a test in a new process under the total, and then checks that the process never had more resident.
func apart(t *testing.T, test func(ctx context.Context, dev *actors.Device)) {
	if RaceDetector() {
		t.Skip("the race detector's own memory is several times the heap")
	}
	if os.Getenv("ALLOT_TEST_APART") == "" {
		t.Parallel()
		child := platform.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), "ALLOT_TEST_APART=1")
		out, err := child.CombinedOutput()
		require.NoError(t, err, "%s", out)
		t.Logf("%s", out)
		return
	}
	devices.SetProcessLimit(total)
	patience := Patience
	if platform.UnderQEMU() {
		patience *= 10 // it covers the whole test, which may fill a cache with many entries
	}
	ctx, cancel := context.WithTimeout(Background, patience)
	defer cancel()
	test(ctx, PlainDevice(t, devices.Host()))

	platform.SkipUnderQEMU(t, "the peak includes the emulator's own memory")
	_, status, _ := strings.Cut(string(Must(os.ReadFile("/proc/self/status")).In(t)), "VmHWM:")
	var peakKiB float64
	require.Equal(t, 1, Must(fmt.Sscan(status, &peakKiB)).In(t))
	t.Logf("the peak was %.3f of the total", peakKiB*KiB/total)
	require.Less(t, peakKiB*KiB, float64(total))
}

func touch(p []byte) []byte {
	for i := 0; i < len(p); i += 4 * KiB {
		p[i] = 1
	}
	return p
}

func touched(t *testing.T, b actors.Buffer) actors.Buffer {
	touch(Must(b.Bytes()).In(t))
	return b
}

// kept is a heap that nobody has counted.
var kept [][]byte

func grow(size int) {
	for range size / (64 * KiB) {
		kept = append(kept, touch(make([]byte, 64*KiB)))
	}
}

func growAndCollect(size int) {
	grow(size)
	runtime.GC()
}

func together(clients int, job func(client int)) {
	var all sync.WaitGroup
	for client := range clients {
		all.Go(func() { job(client) })
	}
	all.Wait()
}
