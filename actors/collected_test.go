package actors_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestNothingKeepsAClosedDeviceFromTheCollector(t *testing.T) {
	host, collected := devices.Host(), make(chan struct{})
	runtime.SetFinalizer(host, func(devices.Device) { close(collected) })
	dev := Must(actors.SpawnDevice(nil, host)).In(t)
	Free(t, Alloc(t, dev, 8*MiB))
	require.NoError(t, dev.Close(Background))
	Eventually(t, "it is collected", func() bool {
		runtime.GC()
		return IsDone(collected)
	})
}
