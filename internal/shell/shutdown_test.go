package shell_test

import (
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

func TestStopAndPoisonWaitForTheLastFree(t *testing.T) {
	system := QuietSystem()
	for _, stop := range []func(*actor.PID) *actor.Future{system.Root.StopFuture, system.Root.PoisonFuture} {
		dev := Must(actors.SpawnDevice(system, devices.Sim(GiB), actors.WithName("card"))).In(t)
		require.Equal(t, "card", dev.PID().Id)
		b, p := Alloc(t, dev, 1), NewProbe(system)
		stopped := stop(dev.PID())
		Refused(t, p, dev.PID(), &messages.Alloc{Size: 1}, core.ErrClosed)
		Ask[*messages.Done](t, p, dev.PID(), &messages.Free{Handle: b.Handle()})
		require.NoError(t, stopped.Wait())
		require.ErrorIs(t, ErrorOf(dev.TryAlloc(1)), core.ErrClosed)
		require.NoError(t, dev.Close(Background))
	}
}
