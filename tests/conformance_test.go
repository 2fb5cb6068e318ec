package tests

import (
	"testing"

	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/devicetest"
)

func TestEveryDeviceConforms(t *testing.T) {
	for _, maker := range everyDevice {
		t.Run(maker.name, func(t *testing.T) {
			devicetest.Run(t, func(t *testing.T) devices.Device { return maker.open(t) })
		})
	}
}
