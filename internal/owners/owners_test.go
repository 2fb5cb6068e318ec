package owners_test

import (
	"context"
	"sync/atomic"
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

func TestOwnersEndFreesItsHandlesAndCancelsItsWaiters(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(4*MiB))
	owner, heir := NewProbe(dev.System()), NewProbe(dev.System())
	owned := Alloc(t, dev, MiB, actors.OwnedBy(owner.Pid))
	retained := Must(owned.Retain()).In(t)
	given := Must(Alloc(t, dev, MiB, actors.OwnedBy(owner.Pid)).Give(heir.Pid)).In(t)
	waiter := dev.AllocFuture(Background, 4*MiB, actors.OwnedBy(owner.Pid))

	owner.Stop(t)
	require.ErrorIs(t, ErrorOf(waiter.Result()), context.Canceled)
	require.ErrorIs(t, owned.Free(), core.ErrFreed)
	require.True(t, retained.HasMemory() && given.HasMemory())
	Free(t, retained)
	heir.Stop(t)
	Alloc(t, dev, 1, actors.OwnedBy(heir.Pid))
	AwaitEmpty(t, dev)
}

func TestRestartIsNoEndAndASuccessorIsAnotherOwner(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	root, started := dev.System().Root, make(chan bool, 2)
	props := actor.PropsFromFunc(func(ctx actor.Context) {
		switch ctx.Message().(type) {
		case *actor.Started:
			started <- true
		case string:
			panic("restart me")
		}
	})
	var last actors.Buffer
	for range 100 {
		owner := Must(root.SpawnNamed(props, "worker")).In(t)
		b := Alloc(t, dev, 1, actors.OwnedBy(owner))
		root.Send(owner, "crash")
		Receive(t, started)
		Receive(t, started)
		Eventually(t, "the predecessor's buffer is freed", func() bool { return !last.HasMemory() })
		require.True(t, b.HasMemory())
		last = b
		require.NoError(t, root.StopFuture(owner).Wait())
	}
}

// watched is a process that reports who watches it.
type watched chan any

func (watched) SendUserMessage(*actor.PID, any)               {}
func (w watched) SendSystemMessage(_ *actor.PID, message any) { w <- message }
func (watched) Stop(*actor.PID)                               {}

func TestOwnerIsWatchedUntilItsLastFreeAndCannotBeAFuture(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	seen := make(watched, 4)
	owner, _ := dev.System().ProcessRegistry.Add(seen, "owner")
	a, b := Alloc(t, dev, 1, actors.OwnedBy(owner)), Alloc(t, dev, 1, actors.OwnedBy(owner))

	future := actor.NewFuture(dev.System(), -1).PID()
	require.ErrorIs(t, ErrorOf(dev.TryAlloc(1, actors.OwnedBy(future))), core.ErrInvalid)
	require.ErrorIs(t, ErrorOf(a.Give(future)), core.ErrInvalid)

	Free(t, a, b)
	require.IsType(t, &actor.Watch{}, Receive(t, seen))
	require.IsType(t, &actor.Unwatch{}, Receive(t, seen))
}

// A countingOwner counts the system messages that it gets.
type countingOwner struct {
	actor.Process
	count atomic.Int64
}

func (o *countingOwner) SendSystemMessage(*actor.PID, any) { o.count.Add(1) }

func TestAnOwnerThatTakesAndFreesInALoopIsWatchedOnce(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		owner := new(countingOwner)
		pid, _ := dev.System().ProcessRegistry.Add(owner, "busy")
		for range 1000 {
			Free(t, Alloc(t, dev, 1, actors.OwnedBy(pid)))
			Pass(10 * time.Millisecond)
		}
		require.EqualValues(t, 1, owner.count.Load())
		Pass(3 * time.Second)
		require.EqualValues(t, 2, owner.count.Load())
	})
}

func TestFreeOwnedByCoversOneBudgetAndOnlyWhatIsThereNow(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		owner, share := NewProbe(dev.System()), Share(t, dev, "", 0, 0)
		own := actors.OwnedBy(owner.Pid)
		outside, inside, claim := Alloc(t, dev, MiB, own), Alloc(t, share, MiB, own), Claim(t, share, MiB, own)
		pooled, waiter := Request(t, SpawnPool(t, share, pool.Config{Size: KiB, Keep: 1}), own), share.AllocFuture(Background, 8*MiB, own)
		require.NoError(t, share.FreeOwnedBy(owner.Pid))
		require.Equal(t, []bool{true, false, false}, []bool{outside.HasMemory(), inside.HasMemory(), pooled.HasMemory()})
		require.ErrorIs(t, ErrorOf(waiter.Result()), context.Canceled)
		require.ErrorIs(t, ErrorOf(claim.TryAlloc(1)), core.ErrClosed)

		owner.Send(dev.PID(), &messages.FreeOwnedBy{Id: 1, Owner: owner.Pid}, &messages.Alloc{Id: 2, Size: 1, Owner: owner.Pid})
		later := Must(dev.Buffer(Collect(t, owner, 2)[2].(*messages.Allocated).Handle)).In(t)
		require.Equal(t, []bool{false, true}, []bool{outside.HasMemory(), later.HasMemory()})
		require.ErrorIs(t, dev.FreeOwnedBy(nil), core.ErrInvalid)
		owner.Stop(t)
	})
}
