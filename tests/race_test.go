package tests

import (
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestRaceDetectorSeesHeapBuffers(t *testing.T) {
	if !RaceDetector() {
		t.Skip("it needs -race")
	}
	const inChild = "ALLOT_TEST_RACE"
	if os.Getenv(inChild) == "" {
		child := platform.Command(os.Args[0], "-test.run", "^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		out, _ := child.CombinedOutput()
		require.Contains(t, string(out), "DATA RACE")
		return
	}
	b := Alloc(t, leaktest.Device(t, devices.Heap()), 8)
	p := Must(b.Bytes()).In(t)
	var writers sync.WaitGroup
	for i := range byte(2) {
		writers.Go(func() { p[0] = i })
	}
	writers.Wait()
	Free(t, b)
}
