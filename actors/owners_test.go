package actors_test

import (
	"testing"
	"testing/synctest"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

func TestOwnerThatCannotBeWatchedIsRefusedAtEveryDoor(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		p, b := SpawnPool(t, dev, pool.Config{Size: 1, Keep: 1}), Alloc(t, dev, 1)
		near := Must(actors.Connect(Background, dev.System(), dev.PID())).In(t)
		far, asker := Alloc(t, near, 1), NewProbe(dev.System())
		for _, owner := range []*actor.PID{NewProbe(QuietSystem()).Pid, actor.NewPID("127.0.0.1:1", "on no node that we reach")} {
			owned := actors.OwnedBy(owner)
			for i, err := range []error{
				ErrorOf(dev.TryAlloc(1, owned)), ErrorOf(dev.Lazy(1, owned)), ErrorOf(p.TryRequest(owned)),
				ErrorOf(near.TryAlloc(1, owned)), ErrorOf(b.Give(owner)), ErrorOf(far.Give(owner)),
			} {
				require.ErrorIs(t, err, core.ErrInvalid, "call %d", i)
			}
			Refused(t, asker, dev.PID(), &messages.Alloc{Size: 1, Owner: owner}, core.ErrInvalid)
			Refused(t, asker, p.PID(), &messages.Request{Owner: owner}, core.ErrInvalid)
			Refused(t, asker, dev.PID(), &messages.Give{Handle: b.Handle(), Owner: owner}, core.ErrInvalid)
		}
		Free(t, b, far)
		require.NoError(t, near.Close(Background))
	})
}

func TestOwnerOnAnotherSystemIsNotTakenForItsNamesake(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		idle, other := actor.PropsFromFunc(func(actor.Context) {}), QuietSystem()
		namesake := Must(dev.System().Root.SpawnNamed(idle, "worker")).In(t)
		owner := Must(other.Root.SpawnNamed(idle, "worker")).In(t)
		other.Root.Send(owner, "now the PID knows its actor")
		b := Alloc(t, dev, 1, actors.OwnedBy(owner))

		require.NoError(t, dev.System().Root.StopFuture(namesake).Wait())
		synctest.Wait()
		require.True(t, b.HasMemory())
		require.NoError(t, other.Root.StopFuture(owner).Wait())
		synctest.Wait()
		require.False(t, b.HasMemory())
	})
}
