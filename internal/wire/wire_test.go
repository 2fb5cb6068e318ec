package wire_test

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
