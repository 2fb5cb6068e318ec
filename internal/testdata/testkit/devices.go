package testkit

import (
	"errors"
	"testing"

	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/cudatest"
)

type DeviceMaker struct {
	Name string
	Open func(testing.TB) devices.Device
}

var (
	OnHost = DeviceMaker{"host", func(testing.TB) devices.Device { return devices.Host() }}
	OnHeap = DeviceMaker{"heap", func(testing.TB) devices.Device { return devices.Heap() }}
	OnSim  = DeviceMaker{"sim", func(testing.TB) devices.Device { return devices.Sim(8 * GiB) }}
	OnFile = DeviceMaker{"file", func(t testing.TB) devices.Device {
		d, err := devices.File(t.TempDir(), 8*GiB)
		if errors.Is(err, errors.ErrUnsupported) {
			t.Skip(err)
		}
		return Must(d, err).In(t)
	}}
	OnDisk    = DeviceMaker{"disk", func(t testing.TB) devices.Device { return Must(devices.Disk(t.TempDir(), 8*GiB)).In(t) }}
	OnMinimal = DeviceMaker{"minimal", func(testing.TB) devices.Device { return minimal{devices.Sim(8 * GiB)} }}

	OnFake             = DeviceMaker{"fake CUDA", func(t testing.TB) devices.Device { return cudatest.Fake(t).Open(0) }}
	OnCard             = DeviceMaker{"CUDA", func(t testing.TB) devices.Device { return cudatest.Card(t).Open(0) }}
	OnFakeWithoutPages = DeviceMaker{"fake CUDA without pages", func(t testing.TB) devices.Device {
		driver := cudatest.Fake(t)
		driver.Call("fakeWithoutPages")
		return driver.Open(0)
	}}
	OnFakePinned = DeviceMaker{"fake pinned", func(t testing.TB) devices.Device { return cudatest.Fake(t).Pinned() }}
	onPinned     = DeviceMaker{"pinned", func(t testing.TB) devices.Device { return cudatest.Card(t).Pinned() }}

	EveryDevice = []DeviceMaker{OnHost, OnHeap, OnFile, OnDisk, OnSim, OnMinimal, OnFake, OnFakeWithoutPages, OnFakePinned, OnCard, onPinned}
)

// minimal has the six methods of a third party's device, and no more.
type minimal struct{ devices.Device }

func OnEach(t *testing.T, makers []DeviceMaker, test func(*testing.T, devices.Device)) {
	for _, maker := range makers {
		t.Run(maker.Name, func(t *testing.T) { test(t, maker.Open(t)) })
	}
}
