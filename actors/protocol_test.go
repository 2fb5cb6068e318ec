package actors_test

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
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

func TestGrantsAreSentInOrderThoughOneIsBeingZeroed(t *testing.T) {
	zeroing := NewBarrier("WriteAt")
	zeroing.Armed.Store(false)
	dev := leaktest.Device(t, &Hooked{Device: devices.Sim(GiB), Before: zeroing.Hook})
	dirty := Alloc(t, dev, 100)
	Write(t, dirty, Pattern(1, 100))
	Free(t, dirty)
	zeroing.Armed.Store(true)

	p := NewProbe(dev.System())
	p.Send(dev.PID(), &messages.Alloc{Id: 1, Size: 100, Zeroed: true}, &messages.Alloc{Id: 2, Size: 100})
	require.EqualValues(t, 2, Ask[*messages.Stats](t, p, dev.PID(), &messages.GetStats{Id: 3}).GetDevice().Buffers)
	zeroing.Open()
	first := Must(dev.Buffer(Expect[*messages.Allocated](t, p, 1).Handle)).In(t)
	require.Equal(t, 100, bytes.Count(Contents(t, first), []byte{0}))
	Free(t, first, Must(dev.Buffer(Expect[*messages.Allocated](t, p, 2).Handle)).In(t))
}

func TestParkedMessagesEndByDeadlineCancelOrGrant(t *testing.T) {
	OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		held, p, stranger := Alloc(t, dev, 2*MiB), NewProbe(dev.System()), NewProbe(dev.System())
		Refused(t, p, dev.PID(), &messages.Alloc{Id: 1, Size: 1}, core.ErrOutOfMemory)
		p.Send(dev.PID(),
			&messages.Alloc{Id: 2, Size: 1, Wait: durationpb.New(time.Second)},
			&messages.Alloc{Id: 3, Size: 1, Wait: Forever},
			&messages.Alloc{Id: 4, Size: 1, Wait: Forever})
		stranger.Send(dev.PID(), &messages.Cancel{Id: 4})

		cancelled := Ask[*messages.Failed](t, p, dev.PID(), &messages.Cancel{Id: 3})
		require.ErrorIs(t, cancelled, context.Canceled)
		expired := Expect[*messages.Failed](t, p, 2)
		require.ErrorIs(t, expired, context.DeadlineExceeded)
		require.ErrorIs(t, expired, core.ErrOutOfMemory)
		require.NotErrorIs(t, expired, context.Canceled)

		Free(t, held)
		h := Expect[*messages.Allocated](t, p, 4).Handle
		p.Send(dev.PID(), &messages.Cancel{Id: 4})
		Ask[*messages.Done](t, p, dev.PID(), &messages.Free{Id: 5, Handle: h})
	})
}

func TestMalformedMessagesAreRefused(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	b, p := Alloc(t, dev, 100*MiB), NewProbe(dev.System())
	for _, c := range []struct {
		request Answer
		want    error
	}{
		{&messages.Alloc{Id: 1, Size: -1}, core.ErrInvalid},
		{&messages.Alloc{Size: 1, Alignment: 48}, core.ErrInvalid},
		{&messages.Alloc{Size: 2 * GiB, Wait: Forever}, core.ErrTooLarge},
		{&messages.Request{Id: 2}, core.ErrInvalid},
		{&messages.Done{Id: 3}, core.ErrInvalid},
		{&messages.Free{}, core.ErrInvalid},
		{(*messages.Write)(nil), core.ErrInvalid},
		{&messages.Copy{Dst: b.Handle()}, core.ErrInvalid},
		{&messages.Copy{Dst: Must(b.Slice(0, 5)).In(t).Handle(), Src: b.Handle()}, core.ErrInvalid},
		{&messages.Write{Handle: b.Handle(), Offset: 100 * MiB, Data: []byte{1}}, core.ErrInvalid},
		{&messages.Read{Handle: b.Handle(), Size: 100 * MiB}, core.ErrTooLarge},
	} {
		Refused(t, p, dev.PID(), c.request, c.want)
	}
	Free(t, b)
	require.Zero(t, Stats(t, dev).Buffers)
}

func TestMessagesWithNoSenderAllocateNothingButAreCarriedOut(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	root := dev.System().Root
	root.Send(dev.PID(), &messages.Free{Handle: Alloc(t, dev, 1).Handle()})
	root.Send(dev.PID(), &messages.Alloc{Size: 1})
	root.Send(dev.PID(), &messages.Flush{})
	require.Zero(t, Stats(t, dev).Reserved)
}

func TestGrantToADeadActorIsReclaimedAndSubscribersMayCallBack(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(2*MiB))
	held, p := Alloc(t, dev, 2*MiB), NewProbe(dev.System())
	seen := make(chan int, 1)
	dev.System().EventStream.Subscribe(func(event any) {
		if _, dead := event.(*actor.DeadLetterEvent); dead {
			seen <- Stats(t, dev).Buffers
		}
	})
	p.Send(dev.PID(), &messages.Alloc{Size: 1, Wait: Forever})
	p.Stop(t)
	Free(t, held)
	require.Zero(t, Receive(t, seen))
}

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
