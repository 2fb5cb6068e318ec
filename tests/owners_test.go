package tests

import (
	"testing"
	"testing/synctest"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

func TestOwnerThatCannotBeWatchedIsRefusedAtEveryDoor(t *testing.T) {
	onFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		p, b := spawnPool(t, dev, pool.Config{Size: 1, Keep: 1}), alloc(t, dev, 1)
		near := must(actors.Connect(background, dev.System(), dev.PID())).in(t)
		far, asker := alloc(t, near, 1), newProbe(dev.System())
		for _, owner := range []*actor.PID{newProbe(quietSystem()).pid, actor.NewPID("127.0.0.1:1", "on no node that we reach")} {
			owned := actors.OwnedBy(owner)
			for i, err := range []error{
				errorOf(dev.TryAlloc(1, owned)), errorOf(dev.Lazy(1, owned)), errorOf(p.TryRequest(owned)),
				errorOf(near.TryAlloc(1, owned)), errorOf(b.Give(owner)), errorOf(far.Give(owner)),
			} {
				require.ErrorIs(t, err, core.ErrInvalid, "call %d", i)
			}
			refused(t, asker, dev.PID(), &messages.Alloc{Size: 1, Owner: owner}, core.ErrInvalid)
			refused(t, asker, p.PID(), &messages.Request{Owner: owner}, core.ErrInvalid)
			refused(t, asker, dev.PID(), &messages.Give{Handle: b.Handle(), Owner: owner}, core.ErrInvalid)
		}
		free(t, b, far)
		require.NoError(t, near.Close(background))
	})
}

func TestOwnerOnAnotherSystemIsNotTakenForItsNamesake(t *testing.T) {
	onFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		idle, other := actor.PropsFromFunc(func(actor.Context) {}), quietSystem()
		namesake := must(dev.System().Root.SpawnNamed(idle, "worker")).in(t)
		owner := must(other.Root.SpawnNamed(idle, "worker")).in(t)
		other.Root.Send(owner, "now the PID knows its actor")
		b := alloc(t, dev, 1, actors.OwnedBy(owner))

		require.NoError(t, dev.System().Root.StopFuture(namesake).Wait())
		synctest.Wait()
		require.True(t, b.HasMemory())
		require.NoError(t, other.Root.StopFuture(owner).Wait())
		synctest.Wait()
		require.False(t, b.HasMemory())
	})
}
