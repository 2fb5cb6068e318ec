package link_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

// A link works within one actor system too, which these tests use. Those between nodes are in tests/.
func connect(t *testing.T, dev *actors.Device, pid *actor.PID) *actors.Device {
	near := Must(actors.Connect(Background, dev.System(), pid)).In(t)
	t.Cleanup(func() { require.NoError(t, near.Close(Background)) })
	return near
}

// asFirstRelease stands before a device, hides its features, and fails the test on a message that it would not have known.
func asFirstRelease(t *testing.T, dev *actors.Device) *actor.PID {
	var client *actor.PID
	return dev.System().Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch m := ctx.Message().(type) {
		case *messages.Attach:
			client = ctx.Sender()
			ctx.Request(dev.PID(), m)
		case *messages.Attached:
			m.Features = nil
			ctx.Send(client, m)
		case *messages.Alloc:
			assert.False(t, m.Priority != 0 || m.Passive, "a field that would be dropped")
			ctx.Forward(dev.PID())
		case *messages.Free, *messages.Renew, *messages.Detach, *messages.GetStats, *messages.GetLive, *messages.Cancel:
			ctx.Forward(dev.PID())
		case Answer:
			t.Errorf("a %T would end the link", m)
		}
	}))
}

func TestAnOlderDeviceIsSentNothingAboutBudgets(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(4*MiB))
	old := connect(t, dev, asFirstRelease(t, dev))
	old.OnPressure(func(int64) {})()
	for _, err := range []error{
		ErrorOf(old.Share(actors.ShareConfig{})), ErrorOf(old.Claim(1)), old.SetLimit(Background, 2*MiB), ErrorOf(old.TryAlloc(1, actors.IfSpare())),
	} {
		require.ErrorIs(t, err, errors.ErrUnsupported)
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

func TestOlderDeviceIsSentNothingThatItDoesNotKnow(t *testing.T) {
	OnFakeClock(t, 4*MiB, func(t *testing.T, dev *actors.Device) {
		near := connect(t, dev, asFirstRelease(t, dev))
		require.ErrorIs(t, ErrorOf(near.AllocAll(Background, []int{1})), errors.ErrUnsupported)
		require.ErrorIs(t, ErrorOf(near.Alloc(Background, 1, actors.Priority(1))), errors.ErrUnsupported)
		require.ErrorIs(t, ErrorOf(near.Waiting(Background)), errors.ErrUnsupported)
		p := SpawnPool(t, near, pool.Config{Size: KiB, Keep: 2, Max: 4})
		Free(t, Must(p.RequestAll(Background, 4, actors.Priority(1))).In(t)...)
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
