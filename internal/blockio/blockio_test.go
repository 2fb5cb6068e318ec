package blockio_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

func TestMessagesOnOneBlockTakeEffectInOrder(t *testing.T) {
	writing := NewBarrier("WriteAt")
	dev, other := leaktest.Device(t, &Hooked{Device: devices.Sim(GiB), Before: writing.Hook}), leaktest.Device(t, devices.Heap())
	a, b, c := Alloc(t, dev, 3).Handle(), Alloc(t, dev, 3).Handle(), Alloc(t, other, 3).Handle()
	p := NewProbe(dev.System())
	p.Send(dev.PID(),
		&messages.Write{Id: 1, Handle: a, Data: []byte("one")},
		&messages.Copy{Id: 2, Dst: b, Src: a},
		&messages.Write{Id: 3, Handle: a, Offset: 1, Data: []byte("ff")},
		&messages.Read{Id: 4, Handle: b, Size: 3})
	other.System().Root.Send(other.PID(), &messages.Copy{Dst: c, Src: a})
	p.Send(dev.PID(), &messages.Write{Id: 5, Handle: a, Data: []byte("two")})
	Receive(t, writing.Reached)
	Ask[*messages.Done](t, p, dev.PID(), &messages.Free{Id: 6, Handle: a})
	Ask[*messages.Done](t, p, dev.PID(), &messages.Free{Id: 7, Handle: b})

	writing.Open()
	copied := Must(other.Buffer(c)).In(t)
	require.Equal(t, "off", string(Contents(t, copied)))
	require.Equal(t, "one", string(Collect(t, p, 5)[4].(*messages.Data).Data))
	Free(t, copied)
	AwaitEmpty(t, dev)
}

func TestOppositeCopiesBetweenTwoActorsDoNotDeadlock(t *testing.T) {
	system := QuietSystem()
	var devs [2]*actors.Device
	var buffers [2]actors.Buffer
	for i := range devs {
		devs[i] = Must(actors.SpawnDevice(system, devices.Heap())).In(t)
		buffers[i] = Alloc(t, devs[i], 64)
	}
	p := NewProbe(system)
	for i := range devs {
		go func() {
			for range 500 {
				p.Send(devs[i].PID(), &messages.Copy{Dst: buffers[i].Handle(), Src: buffers[1-i].Handle()})
			}
		}()
	}
	Collect(t, p, 1000)
	for i, dev := range devs {
		Free(t, buffers[i])
		require.NoError(t, dev.Close(Background))
	}
}

func TestLazyBufferWaitsForTheCacheToGoBack(t *testing.T) {
	dev := PlainDevice(t, &Hooked{Device: devices.Sim(GiB), Before: func(string) error { return nil }, FreeWaits: true}, actors.WithLimit(8*MiB))
	for _, size := range []int{5 * MiB, 6 * MiB} {
		Free(t, Alloc(t, dev, size))
	}
	lazy := Must(dev.Lazy(7*MiB, actors.Zeroed())).In(t)
	require.Equal(t, 1, Must(lazy.WriteAt([]byte{9}, 1)).In(t))
	require.Equal(t, []byte{0, 9, 0}, Contents(t, lazy)[:3])
	Free(t, lazy)
}
