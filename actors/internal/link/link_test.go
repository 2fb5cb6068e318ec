package link_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

// A link works within one actor system too, which these tests use. Those between nodes are in tests/.
func connect(t *testing.T, dev *actors.Device, pid *actor.PID) *actors.Device {
	near := Must(actors.Connect(Background, dev.System(), pid)).In(t)
	t.Cleanup(func() { require.NoError(t, near.Close(Background)) })
	return near
}

// A device of version 1 sends no version.
func TestConnectNamesBothVersionsOfAProtocolThatDiffers(t *testing.T) {
	for sent, named := range map[uint32]string{0: "version 1 ", 7: "version 7 "} {
		system, detached := QuietSystem(), make(chan uint64, 1)
		other := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
			switch m := ctx.Message().(type) {
			case *messages.Attach:
				ctx.Respond(&messages.Attached{Id: m.Id, Connection: 5, Version: sent})
			case *messages.Detach:
				detached <- m.Connection
			}
		}))
		_, err := actors.Connect(Background, system, other)
		require.ErrorIs(t, err, core.ErrInvalid)
		require.ErrorContains(t, err, named)
		require.ErrorContains(t, err, "version 2;")
		require.EqualValues(t, 5, Receive(t, detached))
	}
}

func TestSeveralBuffersPrioritiesAndWaitingCrossALink(t *testing.T) {
	OnFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		near := connect(t, dev, dev.PID())
		all := Must(near.AllocAll(Background, []int{MiB, 0, 3 * MiB})).In(t)
		low, high := near.AllocFuture(Background, 3*MiB), near.AllocFuture(Background, 3*MiB, actors.Priority(1))
		waiting := Must(near.Waiting(Background)).In(t)
		require.Equal(t, []int{0, 1}, []int{waiting[0].Priority, waiting[1].Priority})
		Free(t, all...)
		Free(t, Must(high.Result()).In(t))
		Free(t, Must(low.Result()).In(t))
	})
}

func TestACopyEndsWithItsContextWhileTheDeviceStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stall := NewBarrier("ReadAt")
		dev := leaktest.Device(t, &Hooked{Device: devices.Sim(GiB), Before: stall.Hook})
		near := Must(actors.Connect(Background, dev.System(), dev.PID())).In(t)
		far, local := Alloc(t, near, 16*MiB), Alloc(t, leaktest.Device(t, devices.Heap()), 16*MiB)
		ctx, cancel := context.WithTimeout(Background, time.Second)
		defer cancel()
		start := time.Now()
		require.ErrorIs(t, actors.Copy(ctx, local, far), context.DeadlineExceeded)
		require.Equal(t, time.Second, time.Since(start))
		stall.Open()
		Free(t, local)

		require.Error(t, near.Close(Ended()))
		require.ErrorIs(t, ErrorOf(near.Stats(Background)), core.ErrClosed, "zeros would be a lie")
	})
}

func TestACopyWithinTheServerMayOutlastTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := NewBarrier("ReadAt")
		dev := leaktest.Device(t, &Hooked{Device: devices.Sim(GiB), Before: slow.Hook})
		near := connect(t, dev, dev.PID())
		dst, src := Alloc(t, near, 1), Alloc(t, near, 1)
		Write(t, src, []byte{1})
		time.AfterFunc(time.Minute, slow.Open)
		require.NoError(t, actors.Copy(Background, dst, src))
		require.Equal(t, []byte{1}, Contents(t, dst))
	})
}
