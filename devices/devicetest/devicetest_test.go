package devicetest_test

import (
	"testing"

	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/devicetest"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestEveryDeviceConforms(t *testing.T) {
	for _, maker := range EveryDevice {
		t.Run(maker.Name, func(t *testing.T) {
			devicetest.Run(t, func(t *testing.T) devices.Device { return maker.Open(t) })
		})
	}
}
