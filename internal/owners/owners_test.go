package owners_test

import (
	"context"
	"errors"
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
	"github.com/allot/allot/internal/owners"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

var idle = actor.PropsFromFunc(func(actor.Context) {})

func TestOwnerThatIsNotCertainIsRefusedAtEveryDoor(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		p, b := SpawnPool(t, dev, pool.Config{Size: 1, Keep: 1}), Alloc(t, dev, 1)
		near := Must(actors.Connect(Background, dev.System(), dev.PID())).In(t)
		far, asker := Alloc(t, near, 1), NewProbe(dev.System())
		spawnWorker := func(system *actor.ActorSystem, ends bool) *actor.PID {
			pid := Must(system.Root.SpawnNamed(idle, "worker")).In(t)
			if ends {
				require.NoError(t, system.Root.StopFuture(pid).Wait())
			}
			return pid
		}
		predecessor, worker := spawnWorker(dev.System(), true), spawnWorker(dev.System(), false)
		workers := Alloc(t, dev, 1, actors.OwnedBy(worker))
		for name, owner := range map[string]*actor.PID{
			"another system's":  Must(QuietSystem().Root.SpawnNamed(idle, "stranger")).In(t),
			"out of reach":      actor.NewPID("127.0.0.1:1", "on no node that we reach"),
			"a living namesake": spawnWorker(QuietSystem(), false),
			"an ended namesake": spawnWorker(QuietSystem(), true),
			"a predecessor":     predecessor,
			"a copy":            actor.NewPID(worker.Address, worker.Id),
		} {
			owned := actors.OwnedBy(owner)
			for i, err := range []error{
				ErrorOf(dev.TryAlloc(1, owned)), ErrorOf(dev.Lazy(1, owned)), ErrorOf(p.TryRequest(owned)),
				ErrorOf(near.TryAlloc(1, owned)), ErrorOf(b.Give(owner)), ErrorOf(far.Give(owner)),
				ErrorOf(dev.Claim(MiB, owned)), ErrorOf(near.Claim(MiB, owned)), dev.FreeOwnedBy(owner), near.FreeOwnedBy(owner),
			} {
				require.ErrorIs(t, err, core.ErrInvalid, "%s, call %d", name, i)
			}
			Refused(t, asker, dev.PID(), &messages.Alloc{Size: 1, Owner: owner}, core.ErrInvalid)
			Refused(t, asker, p.PID(), &messages.Request{Owner: owner}, core.ErrInvalid)
			Refused(t, asker, dev.PID(), &messages.Give{Handle: b.Handle(), Owner: owner}, core.ErrInvalid)
			Refused(t, asker, dev.PID(), &messages.Claim{Most: MiB, Owner: owner}, core.ErrInvalid)
			Refused(t, asker, dev.PID(), &messages.FreeOwnedBy{Owner: owner}, core.ErrInvalid)
		}
		Free(t, b, far, workers)
		require.NoError(t, near.Close(Background))
	})
}

func TestSubscriberThatIsNotCertainIsRefused(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	probe := NewProbe(dev.System())
	dev.System().Root.RequestWithCustomSender(dev.PID(), &messages.OnPressure{Id: 1}, actor.NewPID(probe.Pid.Address, probe.Pid.Id))
	require.ErrorIs(t, Expect[*messages.Failed](t, probe, 1), core.ErrInvalid)
}

// Custom mailboxes of three shapes. The last has a field that looks like Proto.Actor's, behind a nil pointer.
type (
	valueMailbox   struct{ actor.Mailbox }
	pointerMailbox struct{ actor.Mailbox }
	hollowMailbox  struct {
		actor.Mailbox
		*hollow
	}
	hollow struct{ invoker actor.MessageInvoker } //nolint:unused // only reflection could find it
)

func TestEveryKindOfActorCanBeAnOwner(t *testing.T) {
	with := func(option actor.PropsOption) *actor.Props {
		return actor.PropsFromFunc(func(actor.Context) {}, option)
	}
	plain := actor.Unbounded()
	for name, kind := range map[string]struct {
		props        *actor.Props
		needsMessage bool
	}{
		"plain":           {props: idle},
		"bounded":         {props: with(actor.WithMailbox(actor.Bounded(8)))},
		"priority":        {props: with(actor.WithMailbox(actor.UnboundedPriority()))},
		"middleware":      {props: with(actor.WithReceiverMiddleware(func(next actor.ReceiverFunc) actor.ReceiverFunc { return next }))},
		"decorated":       {props: with(actor.WithContextDecorator(func(next actor.ContextDecoratorFunc) actor.ContextDecoratorFunc { return next }))},
		"value mailbox":   {with(actor.WithMailbox(func() actor.Mailbox { return valueMailbox{plain()} })), true},
		"pointer mailbox": {with(actor.WithMailbox(func() actor.Mailbox { return &pointerMailbox{plain()} })), true},
		"hollow mailbox":  {with(actor.WithMailbox(func() actor.Mailbox { return &hollowMailbox{plain(), nil} })), true},
	} {
		t.Run(name, func(t *testing.T) {
			OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
				root := dev.System().Root
				owner := root.Spawn(kind.props)
				if kind.needsMessage {
					require.ErrorContains(t, ErrorOf(dev.TryAlloc(1, actors.OwnedBy(owner))), "send a message through this PID")
					root.Send(owner, "now the PID knows its actor")
				}
				b := Alloc(t, dev, 1, actors.OwnedBy(owner))
				synctest.Wait()
				require.True(t, b.HasMemory())
				root.Stop(owner)
				synctest.Wait()
				require.False(t, b.HasMemory())
			})
		})
	}
}

func TestAllotsOwnActorsCanBeOwners(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		other, share := Must(actors.SpawnDevice(dev.System(), devices.Heap())).In(t), Share(t, dev, "", 0, 0)
		a, b := Alloc(t, dev, 1, actors.OwnedBy(other.PID())), Alloc(t, dev, 1, actors.OwnedBy(share.PID()))
		require.NoError(t, errors.Join(other.Close(Background), share.Close(Background)))
		synctest.Wait()
		require.False(t, a.HasMemory() || b.HasMemory())
	})
}

// The race detector is the judge here: Spawn registers an actor before it sets the fields that Find reads.
func TestANamesakeThatIsBeingSpawnedIsNoRace(t *testing.T) {
	system := QuietSystem()
	stranger := system.NewLocalPID("worker")
	registered, spawned := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(spawned)
		_, _ = system.Root.SpawnNamed(actor.PropsFromFunc(func(actor.Context) {}, actor.WithOnInit(func(actor.Context) { close(registered) })), "worker")
	}()
	<-registered
	for done := false; !done; done = IsDone(spawned) {
		require.ErrorIs(t, ErrorOf(owners.Find(system, stranger)), core.ErrInvalid)
	}
}

func TestOwnerOnAnotherSystemIsNotTakenForItsNamesake(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		other := QuietSystem()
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
	// Like a router, this process does not keep its PID.
	require.ErrorIs(t, ErrorOf(dev.TryAlloc(1, actors.OwnedBy(owner))), core.ErrInvalid)
	dev.System().Root.Send(owner, "now the PID knows its process")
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

func (*countingOwner) SendUserMessage(*actor.PID, any)     {}
func (o *countingOwner) SendSystemMessage(*actor.PID, any) { o.count.Add(1) }

func TestAnOwnerThatTakesAndFreesInALoopIsWatchedOnce(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		owner := new(countingOwner)
		pid, _ := dev.System().ProcessRegistry.Add(owner, "busy")
		dev.System().Root.Send(pid, "now the PID knows its process")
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
