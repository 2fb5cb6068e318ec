package devicetest_test

import (
	"testing"

	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/devicetest"
)

// Put this in a test of your device's package, with your device in place of Heap.
func ExampleRun() {
	var t *testing.T // the test's own
	devicetest.Run(t, func(*testing.T) devices.Device { return devices.Heap() })
}
