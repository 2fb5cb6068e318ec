package link_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/internal/wire"
)

// A scriptedNetwork makes a local device look like one on another node. It is the actor.Process of that node.
type scriptedNetwork struct {
	dev *actors.Device

	mu          sync.Mutex
	partitioned bool  // direct questions fail
	stalled     bool  // messages are held
	held        []any // in their order
}

func connectByScript(t *testing.T, dev *actors.Device, lease time.Duration) (*actors.Device, *scriptedNetwork) {
	n, system := &scriptedNetwork{dev: dev}, dev.System()
	system.ProcessRegistry.RegisterAddressResolver(func(*actor.PID) (actor.Process, bool) { return n, true })
	system.Extensions.Register(&wire.Network{
		Lease: lease, Meet: func(context.Context, string) error { return nil }, Ask: n.ask,
		Dial: func(string) (wire.Channel, error) { return nil, errors.ErrUnsupported },
	})
	return Must(actors.Connect(Background, system, actor.NewPID("far:1", dev.PID().Id))).In(t), n
}

func (n *scriptedNetwork) ask(_ context.Context, _ *actor.PID, question proto.Message) (proto.Message, error) {
	n.mu.Lock()
	partitioned := n.partitioned
	n.mu.Unlock()
	if partitioned {
		return nil, errors.New("partitioned")
	}
	answer, err := n.dev.System().Root.RequestFuture(n.dev.PID(), question, -1).Result()
	return answer.(proto.Message), err
}

func (n *scriptedNetwork) set(partitioned, stalled bool) {
	n.mu.Lock()
	n.partitioned, n.stalled = partitioned, stalled
	n.mu.Unlock()
	n.deliver()
}

func (n *scriptedNetwork) deliver(messages ...any) {
	n.mu.Lock()
	n.held = append(n.held, messages...)
	var due []any
	if !n.stalled {
		due, n.held = n.held, nil
	}
	n.mu.Unlock()
	for _, m := range due {
		n.dev.System().Root.Send(n.dev.PID(), m)
	}
}

func (n *scriptedNetwork) SendUserMessage(_ *actor.PID, m any) { n.deliver(m) }
func (*scriptedNetwork) SendSystemMessage(*actor.PID, any)     {}
func (*scriptedNetwork) Stop(*actor.PID)                       {}

func TestAPartitionShorterThanTheLeaseLosesNothing(t *testing.T) {
	for _, lease := range []time.Duration{time.Second, 10 * time.Second, time.Minute} {
		for percent := time.Duration(9); percent < 100; percent += 10 {
			OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
				near, network := connectByScript(t, dev, lease)
				kept, partition := Alloc(t, near, 1), lease*percent/100
				time.Sleep(wire.RenewalInterval(lease) - time.Millisecond) // the worst moment: a renewal is almost due
				network.set(true, true)
				call := Async(func() error { return ErrorOf(kept.ReadAt(make([]byte, 1), 0)) })
				time.Sleep(partition)
				network.set(false, true)
				time.Sleep(partition) // the longest that TCP can take
				network.set(false, false)
				if err := Receive(t, call); partition < 10*time.Second { // a longer one may outlast the call's own timeout
					require.NoError(t, err, "a partition of %v", partition)
				}
				time.Sleep(2 * lease)
				Free(t, kept)
				require.NoError(t, near.Close(Background))
			})
		}
	}
}

func TestALinkThatStaysSilentIsLostAndFreed(t *testing.T) {
	// With no partition, direct renewals get through. They must not keep a useless link for ever.
	for _, partitioned := range []bool{true, false} {
		OnFakeClock(t, 2*MiB, func(t *testing.T, dev *actors.Device) {
			near, network := connectByScript(t, dev, 10*time.Second)
			Alloc(t, near, 1)
			network.set(partitioned, true)
			time.Sleep(11 * time.Second)
			require.Equal(t, 1, Stats(t, dev).Buffers)
			time.Sleep(time.Second)
			synctest.Wait()
			require.Zero(t, Stats(t, dev).Buffers)
			require.ErrorIs(t, ErrorOf(near.TryAlloc(1)), core.ErrDevice)
			require.NoError(t, near.Close(Background))
		})
	}
}

// The partition is shorter than the timeout of 10 s, and TCP's recovery is not.
func TestWritesAndALeftResizeOutlastAShortPartition(t *testing.T) {
	OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
		near, network := connectByScript(t, dev, 10*time.Second)
		plain, resized := Alloc(t, near, 1), Alloc(t, near, 1)
		network.set(true, true)
		resized, err := resized.Resize(withDeadline(t), MiB)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		write := func(b actors.Buffer) <-chan error {
			return Async(func() error { return ErrorOf(b.WriteAt([]byte{1}, 0)) })
		}
		writes := []<-chan error{write(plain), write(resized)}
		time.Sleep(7 * time.Second)
		network.set(false, true)
		time.Sleep(7 * time.Second)
		network.set(false, false)
		require.NoError(t, errors.Join(<-writes[0], <-writes[1]))
		require.Equal(t, []byte{1, 1}, append(Contents(t, plain), Contents(t, resized)...))
		require.NoError(t, near.Close(Background))
	})
}

func TestAFreeThatTimesOutBehindAResizeTakesEffect(t *testing.T) {
	for _, size := range []int{0, KiB, 2 * MiB, GiB} {
		OnFakeClock(t, 8*MiB, func(t *testing.T, dev *actors.Device) {
			near, network := connectByScript(t, dev, time.Minute)
			b := Alloc(t, near, MiB)
			network.set(true, true)
			b, _ = b.Resize(withDeadline(t), size)
			require.ErrorIs(t, b.Free(), core.ErrDevice)
			network.set(false, false)
			synctest.Wait()
			require.Zero(t, Stats(t, near).Buffers, "resized to %d", size)
			require.NoError(t, near.Close(Background))
		})
	}
}
