package actors_test

import (
	"bytes"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

func TestAdoptedMemoryIsReleasedOnceAndAfterItsCopies(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *actors.Device, actors.Buffer){
		"Free": func(t *testing.T, _ *actors.Device, b actors.Buffer) { Free(t, Must(b.Retain()).In(t), b) },
		"Close": func(t *testing.T, dev *actors.Device, b actors.Buffer) {
			require.ErrorContains(t, dev.Close(Ended()), "1 x 4194304 bytes")
			require.ErrorIs(t, ErrorOf(dev.Adopt(nil, func() { t.Error("it ran after an error") })), core.ErrClosed)
			Free(t, b)
		},
		"an owner's end": func(t *testing.T, dev *actors.Device, b actors.Buffer) {
			owner := NewProbe(dev.System())
			Must(b.Give(owner.Pid)).In(t)
			owner.Stop(t)
		},
	} {
		t.Run(name, func(t *testing.T) {
			OnFakeClock(t, 4*MiB, func(t *testing.T, card *actors.Device) {
				host, weights := leaktest.Device(t, devices.Heap(), actors.WithLimit(MiB)), Pattern(1, 4*MiB)
				var releases atomic.Int64
				b := Must(Claim(t, host, 1).Adopt(weights, func() { releases.Add(1) })).In(t)
				require.Same(t, &weights[0], &Must(b.Bytes()).In(t)[0])
				require.Zero(t, Stats(t, host).Allocated)
				require.ErrorIs(t, ErrorOf(b.Resize(Background, 1)), core.ErrInvalid)

				s, onCard, open := NewStream(t, card), Alloc(t, card, 4*MiB), make(chan struct{})
				require.NoError(t, s.Run(func(native uintptr) error { return devices.SimLaunch(native, func() { <-open }) }))
				require.NoError(t, s.Copy(onCard, b))
				end(t, host, b)
				Pass(time.Second)
				require.Zero(t, releases.Load())
				close(open)
				require.NoError(t, host.Close(Background))
				require.EqualValues(t, 1, releases.Load())
				require.True(t, bytes.Equal(Pattern(1, 4*MiB), weights) && bytes.Equal(weights, Contents(t, onCard)))
				Free(t, onCard)
			})
		})
	}
}

func TestADeviceAdoptsAnAddressOfItsOwnKind(t *testing.T) {
	OnEach(t, []DeviceMaker{OnHost, OnSim, OnFake}, func(t *testing.T, d devices.Device) {
		foreign := Must(d.Alloc(KiB)).In(t)
		dev := leaktest.Device(t, d)
		b := Must(dev.AdoptAddr(foreign.Addr, KiB, func() { assert.NoError(t, d.Free(foreign)) })).In(t)
		Write(t, b, Pattern(1, KiB))
		require.Equal(t, Pattern(1, KiB), Contents(t, b))
		require.Equal(t, foreign.Addr, Must(b.Addr()).In(t))
		require.ErrorIs(t, ErrorOf(dev.AdoptAddr(0, 1, nil)), core.ErrInvalid)
		Free(t, b)
	})
	require.ErrorIs(t, ErrorOf(leaktest.Device(t, devices.Sim(GiB)).Adopt([]byte{1}, nil)), core.ErrInvalid)
}

func TestAdoptedMemoryCostsOnlyItsOwnBudget(t *testing.T) {
	dev, stuck := leaktest.Device(t, devices.Heap(), actors.WithLimit(MiB)), make(chan struct{})
	defer close(stuck)
	slow := Claim(t, dev, 1, actors.Tagged("weights"))
	for range 20 {
		Free(t, Must(slow.Adopt([]byte{1}, func() { <-stuck })).In(t))
	}
	released := make(chan struct{})
	Free(t, Must(dev.Adopt([]byte{1}, func() { close(released) })).In(t))
	Receive(t, released)

	defer Free(t, Must(slow.Adopt(make([]byte, 2*MiB), nil)).In(t), Alloc(t, dev, MiB))
	require.NotContains(t, ErrorOf(dev.TryAlloc(1)).Error(), "weights")
}
