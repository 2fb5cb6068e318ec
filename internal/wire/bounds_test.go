package wire_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

func TestAFullMailboxHoldsUpOnlyItsOwnLetters(t *testing.T) {
	dev, unblock := leaktest.Device(t, devices.Sim(GiB)), make(chan struct{})
	root, got := dev.System().Root, make(chan uint64, 20)
	slow := root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
		if stats, ok := c.Message().(*messages.Stats); ok {
			<-unblock
			got <- stats.Id
		}
	}, actor.WithMailbox(actor.Bounded(2))))
	for id := range uint64(20) {
		root.RequestWithCustomSender(dev.PID(), &messages.GetStats{Id: id}, slow)
	}
	other := NewProbe(dev.System())
	Ask[*messages.Allocated](t, other, dev.PID(), &messages.Alloc{Size: 1, Owner: other.Pid})
	other.Stop(t)
	require.NoError(t, dev.Close(Background))
	close(unblock)
	for id := range uint64(20) {
		require.Equal(t, id, Receive(t, got))
	}
}

func TestOneReceiversZeroingHoldsUpNoOtherGrant(t *testing.T) {
	zeroing := NewBarrier("WriteAt")
	dev := leaktest.Device(t, &Hooked{Device: devices.Sim(GiB), Before: zeroing.Hook})
	slow, other := NewProbe(dev.System()), NewProbe(dev.System())
	slow.Send(dev.PID(), &messages.Alloc{Id: 1, Size: 1, Zeroed: true, Owner: other.Pid}, &messages.Alloc{Id: 2, Size: 1, Owner: other.Pid})
	Ask[*messages.Allocated](t, other, dev.PID(), &messages.Alloc{Size: 1, Owner: other.Pid})
	zeroing.Open()
	Expect[*messages.Allocated](t, slow, 1)
	Expect[*messages.Allocated](t, slow, 2)
	other.Stop(t)
}

func TestQueuedWritesHoldFewGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		writing := NewBarrier("WriteAt")
		dev, before := PlainDevice(t, &Hooked{Device: devices.Sim(GiB), Before: writing.Hook}), runtime.NumGoroutine()
		for range 500 {
			b := Alloc(t, dev, 1)
			for range 10 {
				dev.System().Root.Send(dev.PID(), &messages.Write{Handle: b.Handle(), Data: []byte{1}})
			}
			Free(t, b)
		}
		synctest.Wait()
		require.Less(t, runtime.NumGoroutine()-before, 20)
		writing.Open()
	})
}

func TestPagesOfLiveSkipNothingThatStays(t *testing.T) {
	dev := PlainDevice(t, devices.Sim(GiB))
	var held []actors.Buffer
	for range 1500 {
		held = append(held, Alloc(t, dev, 1, actors.Tagged(strings.Repeat("x", 1000))))
	}
	first := Ask[*messages.Live](t, NewProbe(dev.System()), dev.PID(), &messages.GetLive{})
	Free(t, held[:100]...)
	second := Ask[*messages.Live](t, NewProbe(dev.System()), dev.PID(), &messages.GetLive{Start: int64(len(first.Entries))})
	require.Equal(t, []any{true, false, 1500}, []any{first.More, second.More, len(first.Entries) + len(second.Entries)})
	Free(t, held[100:]...)
}

// A farNode stands for remoting's queue to another node, from which only the test takes.
type farNode chan proto.Message

func (n farNode) SendUserMessage(_ *actor.PID, message any) { n <- message.(proto.Message) }
func (farNode) SendSystemMessage(*actor.PID, any)           {}
func (farNode) Stop(*actor.PID)                             {}

func (n farNode) join(system *actor.ActorSystem) *actor.PID {
	system.ProcessRegistry.RegisterAddressResolver(func(*actor.PID) (actor.Process, bool) { return n, true })
	return actor.NewPID("far", "client")
}

func TestANodeThatDoesNotReadGetsOnlyAWindowOfData(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		far, b := make(farNode, 100), Alloc(t, dev, 4*MiB)
		client := far.join(dev.System())
		for range 10 {
			dev.System().Root.RequestWithCustomSender(dev.PID(), &messages.Read{Handle: b.Handle(), Size: 4 * MiB}, client)
		}
		Free(t, b)
		Pass(time.Second)
		require.Len(t, far, 2)
		require.Greater(t, len(Must(proto.Marshal(<-far)).In(t)), 4*MiB)
		Pass(time.Second)
		require.Len(t, far, 2)
		Pass(time.Minute)
		require.Len(t, far, 9, "the rest have failed")
	})
}

func TestTagsFromAnotherNodeAreBounded(t *testing.T) {
	dev, far := PlainDevice(t, devices.Sim(GiB)), make(farNode, 1)
	client, owner := far.join(dev.System()), NewProbe(dev.System())
	defer owner.Stop(t)
	ask := func(i, length int) error {
		dev.System().Root.RequestWithCustomSender(dev.PID(), &messages.Alloc{Size: 1, Owner: owner.Pid, Tag: fmt.Sprintf("%0*d", length, i)}, client)
		err, _ := Receive(t, far).(error)
		return err
	}
	require.ErrorIs(t, ask(0, 64*KiB+1), core.ErrInvalid)
	for i := range 513 {
		require.NoError(t, ask(i, 64*KiB))
	}
	require.ErrorIs(t, ask(0, KiB), core.ErrOutOfMemory)
	require.NoError(t, ask(0, 100))
}

func TestACopyFromAnotherProcessSaysSo(t *testing.T) {
	dev := leaktest.Device(t, devices.Sim(GiB))
	b := Alloc(t, dev, 1)
	foreign := b.Handle()
	foreign.Incarnation = ^foreign.Incarnation
	Refused(t, NewProbe(dev.System()), dev.PID(), &messages.Copy{Dst: b.Handle(), Src: foreign}, core.ErrInvalid)
	Free(t, b)
}
