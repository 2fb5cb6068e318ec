package tests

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
	"github.com/allot/allot/messages"
)

// collect gathers the next answers by id, and fails on any Failed.
func collect(t *testing.T, p *probe, n int) map[uint64]answer {
	answers := map[uint64]answer{}
	for range n {
		a := receive(t, p.answers)
		failed, _ := a.(*messages.Failed)
		require.Nil(t, failed)
		answers[a.GetId()] = a
	}
	return answers
}

func TestMessagesOnOneBlockTakeEffectInOrder(t *testing.T) {
	writing := newBarrier("WriteAt")
	dev, other := leaktest.Device(t, &hooked{Device: devices.Sim(GiB), before: writing.hook}), leaktest.Device(t, devices.Heap())
	a, b, c := alloc(t, dev, 3).Handle(), alloc(t, dev, 3).Handle(), alloc(t, other, 3).Handle()
	p := newProbe(dev.System())
	p.send(dev.PID(),
		&messages.Write{Id: 1, Handle: a, Data: []byte("one")},
		&messages.Copy{Id: 2, Dst: b, Src: a},
		&messages.Write{Id: 3, Handle: a, Offset: 1, Data: []byte("ff")},
		&messages.Read{Id: 4, Handle: b, Size: 3})
	other.System().Root.Send(other.PID(), &messages.Copy{Dst: c, Src: a})
	p.send(dev.PID(), &messages.Write{Id: 5, Handle: a, Data: []byte("two")})
	receive(t, writing.reached)
	ask[*messages.Done](t, p, dev.PID(), &messages.Free{Id: 6, Handle: a})
	ask[*messages.Done](t, p, dev.PID(), &messages.Free{Id: 7, Handle: b})

	writing.open()
	copied := must(other.Buffer(c)).in(t)
	require.Equal(t, "off", string(contents(t, copied)))
	require.Equal(t, "one", string(collect(t, p, 5)[4].(*messages.Data).Data))
	free(t, copied)
	awaitEmpty(t, dev)
}

func TestOppositeCopiesBetweenTwoActorsDoNotDeadlock(t *testing.T) {
	system := quietSystem()
	var devs [2]*actors.Device
	var buffers [2]actors.Buffer
	for i := range devs {
		devs[i] = must(actors.SpawnDevice(system, devices.Heap())).in(t)
		buffers[i] = alloc(t, devs[i], 64)
	}
	p := newProbe(system)
	for i := range devs {
		go func() {
			for range 500 {
				p.send(devs[i].PID(), &messages.Copy{Dst: buffers[i].Handle(), Src: buffers[1-i].Handle()})
			}
		}()
	}
	collect(t, p, 1000)
	for i, dev := range devs {
		free(t, buffers[i])
		require.NoError(t, dev.Close(background))
	}
}

func TestGrantsAreSentInOrderThoughOneIsBeingZeroed(t *testing.T) {
	zeroing := newBarrier("WriteAt")
	zeroing.armed.Store(false)
	dev := leaktest.Device(t, &hooked{Device: devices.Sim(GiB), before: zeroing.hook})
	dirty := alloc(t, dev, 100)
	write(t, dirty, pattern(1, 100))
	free(t, dirty)
	zeroing.armed.Store(true)

	p := newProbe(dev.System())
	p.send(dev.PID(), &messages.Alloc{Id: 1, Size: 100, Zeroed: true}, &messages.Alloc{Id: 2, Size: 100})
	require.EqualValues(t, 2, ask[*messages.Stats](t, p, dev.PID(), &messages.GetStats{Id: 3}).GetDevice().Buffers)
	zeroing.open()
	first := must(dev.Buffer(expect[*messages.Allocated](t, p, 1).Handle)).in(t)
	require.Equal(t, 100, bytes.Count(contents(t, first), []byte{0}))
	free(t, first, must(dev.Buffer(expect[*messages.Allocated](t, p, 2).Handle)).in(t))
}

func TestParkedMessagesEndByDeadlineCancelOrGrant(t *testing.T) {
	onFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
		held, p, stranger := alloc(t, dev, 2*MiB), newProbe(dev.System()), newProbe(dev.System())
		refused(t, p, dev.PID(), &messages.Alloc{Id: 1, Size: 1}, core.ErrOutOfMemory)
		p.send(dev.PID(),
			&messages.Alloc{Id: 2, Size: 1, Wait: durationpb.New(time.Second)},
			&messages.Alloc{Id: 3, Size: 1, Wait: forever},
			&messages.Alloc{Id: 4, Size: 1, Wait: forever})
		stranger.send(dev.PID(), &messages.Cancel{Id: 4})

		cancelled := ask[*messages.Failed](t, p, dev.PID(), &messages.Cancel{Id: 3})
		require.ErrorIs(t, cancelled, context.Canceled)
		expired := expect[*messages.Failed](t, p, 2)
		require.ErrorIs(t, expired, context.DeadlineExceeded)
		require.ErrorIs(t, expired, core.ErrOutOfMemory)
		require.NotErrorIs(t, expired, context.Canceled)

		free(t, held)
		h := expect[*messages.Allocated](t, p, 4).Handle
		p.send(dev.PID(), &messages.Cancel{Id: 4})
		ask[*messages.Done](t, p, dev.PID(), &messages.Free{Id: 5, Handle: h})
	})
}

func TestMalformedMessagesAreRefused(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	b, p := alloc(t, dev, 100*MiB), newProbe(dev.System())
	for _, c := range []struct {
		request answer
		want    error
	}{
		{&messages.Alloc{Id: 1, Size: -1}, core.ErrInvalid},
		{&messages.Alloc{Size: 1, Alignment: 48}, core.ErrInvalid},
		{&messages.Alloc{Size: 2 * GiB, Wait: forever}, core.ErrTooLarge},
		{&messages.Request{Id: 2}, core.ErrInvalid},
		{&messages.Done{Id: 3}, core.ErrInvalid},
		{&messages.Free{}, core.ErrInvalid},
		{(*messages.Write)(nil), core.ErrInvalid},
		{&messages.Copy{Dst: b.Handle()}, core.ErrInvalid},
		{&messages.Copy{Dst: must(b.Slice(0, 5)).in(t).Handle(), Src: b.Handle()}, core.ErrInvalid},
		{&messages.Write{Handle: b.Handle(), Offset: 100 * MiB, Data: []byte{1}}, core.ErrInvalid},
		{&messages.Read{Handle: b.Handle(), Size: 100 * MiB}, core.ErrTooLarge},
	} {
		refused(t, p, dev.PID(), c.request, c.want)
	}
	free(t, b)
	require.Zero(t, stats(t, dev).Buffers)
}

func TestMessagesWithNoSenderAllocateNothingButAreCarriedOut(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	root := dev.System().Root
	root.Send(dev.PID(), &messages.Free{Handle: alloc(t, dev, 1).Handle()})
	root.Send(dev.PID(), &messages.Alloc{Size: 1})
	root.Send(dev.PID(), &messages.Flush{})
	require.Zero(t, stats(t, dev).Reserved)
}

func TestGrantToADeadActorIsReclaimedAndSubscribersMayCallBack(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(2*MiB))
	held, p := alloc(t, dev, 2*MiB), newProbe(dev.System())
	seen := make(chan int, 1)
	dev.System().EventStream.Subscribe(func(event any) {
		if _, dead := event.(*actor.DeadLetterEvent); dead {
			seen <- stats(t, dev).Buffers
		}
	})
	p.send(dev.PID(), &messages.Alloc{Size: 1, Wait: forever})
	p.stop(t)
	free(t, held)
	require.Zero(t, receive(t, seen))
}

func TestStopAndPoisonWaitForTheLastFree(t *testing.T) {
	system := quietSystem()
	for _, stop := range []func(*actor.PID) *actor.Future{system.Root.StopFuture, system.Root.PoisonFuture} {
		dev := must(actors.SpawnDevice(system, devices.Sim(GiB), actors.WithName("card"))).in(t)
		require.Equal(t, "card", dev.PID().Id)
		b, p := alloc(t, dev, 1), newProbe(system)
		stopped := stop(dev.PID())
		refused(t, p, dev.PID(), &messages.Alloc{Size: 1}, core.ErrClosed)
		ask[*messages.Done](t, p, dev.PID(), &messages.Free{Handle: b.Handle()})
		require.NoError(t, stopped.Wait())
		require.ErrorIs(t, errorOf(dev.TryAlloc(1)), core.ErrClosed)
		require.NoError(t, dev.Close(background))
	}
}

func TestOwnersEndFreesItsHandlesAndCancelsItsWaiters(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(4*MiB))
	owner, heir := newProbe(dev.System()), newProbe(dev.System())
	owned := alloc(t, dev, MiB, actors.OwnedBy(owner.pid))
	retained := must(owned.Retain()).in(t)
	given := must(alloc(t, dev, MiB, actors.OwnedBy(owner.pid)).Give(heir.pid)).in(t)
	waiter := dev.AllocFuture(background, 4*MiB, actors.OwnedBy(owner.pid))

	owner.stop(t)
	require.ErrorIs(t, errorOf(waiter.Result()), context.Canceled)
	require.ErrorIs(t, owned.Free(), core.ErrFreed)
	require.True(t, retained.HasMemory() && given.HasMemory())
	free(t, retained)
	heir.stop(t)
	alloc(t, dev, 1, actors.OwnedBy(heir.pid))
	awaitEmpty(t, dev)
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
		owner := must(root.SpawnNamed(props, "worker")).in(t)
		b := alloc(t, dev, 1, actors.OwnedBy(owner))
		root.Send(owner, "crash")
		receive(t, started)
		receive(t, started)
		eventually(t, "the predecessor's buffer is freed", func() bool { return !last.HasMemory() })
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
	a, b := alloc(t, dev, 1, actors.OwnedBy(owner)), alloc(t, dev, 1, actors.OwnedBy(owner))

	future := actor.NewFuture(dev.System(), -1).PID()
	require.ErrorIs(t, errorOf(dev.TryAlloc(1, actors.OwnedBy(future))), core.ErrInvalid)
	require.ErrorIs(t, errorOf(a.Give(future)), core.ErrInvalid)

	free(t, a, b)
	require.IsType(t, &actor.Watch{}, receive(t, seen))
	require.IsType(t, &actor.Unwatch{}, receive(t, seen))
}
