package tests

import (
	"bytes"
	"context"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

// These tests have both nodes in this process, so that they can look at the device from both sides.

// ranApart runs the test again in a process of its own, unless this is that process. Starting a node replaces gRPC's
// global logger, which would race with what an earlier test's nodes did; and each test gets its own goleak check.
func ranApart(t *testing.T) bool {
	const apart = "ALLOT_TEST_APART"
	if os.Getenv(apart) != "" {
		return false
	}
	t.Parallel()
	test := platform.Command(os.Args[0], "-test.v", "-test.timeout", "3m", "-test.run", "^"+t.Name()+"$")
	test.Env = append(os.Environ(), apart+"=1", "GORACE=atexit_sleep_ms=0")
	out, err := test.CombinedOutput()
	t.Logf("%s", out)
	require.NoError(t, err)
	return true
}

func startNode(t testing.TB, cfg node.Config) *actor.ActorSystem {
	system := QuietSystem()
	n := Must(node.Start(system, cfg)).In(t)
	t.Cleanup(func() { require.NoError(t, n.Close(Background)) })
	return system
}

func serveDevice(t testing.TB, system *actor.ActorSystem, d devices.Device, opts ...actors.Option) *actors.Device {
	dev := Must(actors.SpawnDevice(system, d, opts...)).In(t)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(Background, Patience)
		defer cancel()
		require.NoError(t, dev.Close(ctx))
	})
	return dev
}

func connect(t testing.TB, system *actor.ActorSystem, pid *actor.PID, opts ...actors.ConnectOption) *actors.Device {
	dev := Must(actors.Connect(Background, system, pid, opts...)).In(t)
	t.Cleanup(func() { require.NoError(t, dev.Close(Background)) })
	return dev
}

func remotePair(t testing.TB, d devices.Device, opts ...actors.Option) (far, near *actors.Device) {
	server, client := startNode(t, node.Config{}), startNode(t, node.Config{})
	far = serveDevice(t, server, d, opts...)
	return far, connect(t, client, far.PID())
}

func TestRemoteBuffersBehaveAsLocalOnes(t *testing.T) {
	if ranApart(t) {
		return
	}
	far, near := remotePair(t, devices.Host(), actors.WithLimit(8*MiB))
	dirty := Alloc(t, far, 8*MiB)
	Write(t, dirty, Pattern(1, 8*MiB))
	Free(t, dirty)

	b, lazy := Alloc(t, near, 3*MiB+1, actors.Tagged("far\xff"), actors.AlignedTo(4096)), Must(near.Lazy(10)).In(t)
	require.Equal(t, "host:0@"+far.System().Address(), b.Place().String())
	require.Equal(t, b.Size(), bytes.Count(Contents(t, b), []byte{0}), "another holder's bytes came through")
	require.True(t, b.HasMemory() && !lazy.HasMemory())
	require.ErrorIs(t, ErrorOf(lazy.ReadAt(make([]byte, 1), 0)), core.ErrInvalid)
	Write(t, lazy, []byte{1})
	require.Equal(t, append([]byte{1}, make([]byte, 9)...), Contents(t, lazy))

	want := Pattern(2, b.Size())
	Write(t, b, want)
	require.True(t, bytes.Equal(want, Must(Must(far.Buffer(b.Handle())).In(t).Bytes()).In(t)))
	require.Equal(t, b, Must(near.Buffer(b.Handle())).In(t))
	require.Equal(t, Stats(t, far), Stats(t, near))
	require.Equal(t, "far\uFFFD", Must(near.Live(Background)).In(t)[0].Tag)

	for _, err := range []error{ErrorOf(b.Bytes()), ErrorOf(b.Addr()), ErrorOf(actors.View[int8](b))} {
		require.ErrorIs(t, err, core.ErrNotHost)
	}
	require.ErrorIs(t, ErrorOf(near.NewStream()), core.ErrInvalid)
	require.ErrorIs(t, ErrorOf(near.TryAlloc(-1)), core.ErrInvalid)
	require.ErrorIs(t, ErrorOf(near.TryAlloc(1, actors.AlignedTo(0))), core.ErrInvalid)
	require.ErrorIs(t, ErrorOf(near.TryAlloc(6*MiB)), core.ErrOutOfMemory)
	require.ErrorIs(t, ErrorOf(near.Alloc(Background, GiB)), core.ErrTooLarge)

	part := Must(Must(Must(b.Slice(7, 5)).In(t).Retain()).In(t).Give(nil)).In(t)
	Free(t, b, lazy, Alloc(t, near, 0))
	require.ErrorIs(t, b.Free(), core.ErrFreed)
	require.ErrorIs(t, ErrorOf(b.WriteAt([]byte{1}, 0)), core.ErrFreed)
	require.Equal(t, want[7:12], Contents(t, part))
	Free(t, part)
	require.NoError(t, near.Flush(Background))
	require.NoError(t, near.ResetPeak(Background))
	require.Zero(t, Stats(t, far).PeakReserved)
}

func TestRemoteWaitsAndOwners(t *testing.T) {
	if ranApart(t) {
		return
	}
	far, near := remotePair(t, devices.Sim(2*MiB))
	owner := NewProbe(near.System())
	Alloc(t, near, 2*MiB, actors.OwnedBy(owner.Pid))
	ctx, expire := Expiring()
	waited := Async(func() error { return ErrorOf(near.Alloc(ctx, 1)) })
	AwaitWaiters(t, far, 1)
	expire()
	err := Receive(t, waited)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, core.ErrOutOfMemory)

	cancelled, served := near.AllocFuture(Background, 1), near.AllocFuture(Background, 1)
	require.Equal(t, 2, Stats(t, near).Waiters)
	cancelled.Cancel()
	require.ErrorIs(t, ErrorOf(cancelled.Result()), context.Canceled)
	owner.Stop(t)
	Free(t, Must(served.Result()).In(t))

	RaceCancelAgainstGrant(t,
		func(ctx context.Context) (actors.Buffer, error) { return near.Alloc(ctx, MiB+1) },
		func(ctx context.Context) *actors.Future { return near.AllocFuture(ctx, MiB+1) })
	AwaitEmpty(t, far)
}

func TestCopiesReachOtherNodesAndStayWithinOne(t *testing.T) {
	if ranApart(t) {
		return
	}
	const size, shift = 33*MiB + 5, 3
	thirdNode := startNode(t, node.Config{})
	far, near := remotePair(t, devices.Host())
	beside := connect(t, near.System(), serveDevice(t, far.System(), devices.Sim(GiB)).PID())
	third := connect(t, near.System(), serveDevice(t, thirdNode, devices.Host()).PID())
	host, wide := PlainDevice(t, devices.Host()), Alloc(t, near, size+shift)
	chain := []actors.Buffer{
		Alloc(t, host, size), Must(wide.Slice(0, size)).In(t), Must(Must(wide.Slice(shift, size)).In(t).Retain()).In(t),
		Alloc(t, beside, size), Request(t, SpawnPool(t, third, pool.Config{Size: size, Max: 1})), Alloc(t, host, size),
	}
	want := Pattern(1, size)
	Write(t, chain[0], want)
	for i := range len(chain) - 1 {
		require.NoError(t, actors.Copy(Background, chain[i+1], chain[i]))
	}
	require.True(t, bytes.Equal(want, Contents(t, chain[len(chain)-1])))
	Free(t, chain...)
}

func TestRemoteCloseFreesWhatTheConnectionHolds(t *testing.T) {
	if ranApart(t) {
		return
	}
	far, near := remotePair(t, devices.Sim(4*MiB))
	other := connect(t, near.System(), far.PID())
	theirs, p := Alloc(t, other, 1), SpawnPool(t, near, pool.Config{Size: 9, Keep: 2, Max: 3})
	lent := Request(t, p, actors.Tagged("lent"))
	owned := Alloc(t, near, 1, actors.OwnedBy(NewProbe(near.System()).Pid))
	Must(owned.Retain()).In(t)
	require.Equal(t, lent, Must(near.Buffer(lent.Handle())).In(t))
	require.Len(t, Must(near.Live(Background)).In(t), 4)
	waiter := near.AllocFuture(Background, 4*MiB)

	require.NoError(t, near.Close(Background))
	require.ErrorIs(t, ErrorOf(waiter.Result()), core.ErrClosed)
	require.ErrorIs(t, ErrorOf(near.TryAlloc(1)), core.ErrClosed)
	require.ErrorIs(t, ErrorOf(p.TryRequest()), core.ErrClosed)
	require.ErrorIs(t, owned.Free(), core.ErrFreed)
	require.ErrorIs(t, ErrorOf(lent.WriteAt([]byte{1}, 0)), core.ErrFreed)
	require.Equal(t, Stats(t, far), Stats(t, near))
	require.Equal(t, 1, Stats(t, far).Buffers)
	Free(t, theirs, lent)
	require.NoError(t, p.Close(Background))
}

func TestRemoteLiveComesInPages(t *testing.T) {
	if ranApart(t) {
		return
	}
	far, near := remotePair(t, devices.Sim(GiB))
	var held []actors.Buffer
	for range 3000 {
		held = append(held, Alloc(t, far, 1, actors.Tagged(strings.Repeat("x", 1000))))
	}
	require.Len(t, Must(near.Live(Background)).In(t), len(held))
	Free(t, held...)
}

func TestRawMessagesFromAnotherNodeAreBounded(t *testing.T) {
	if ranApart(t) {
		return
	}
	far, near := remotePair(t, devices.Sim(GiB))
	b, p := Alloc(t, near, 64*MiB), NewProbe(near.System())
	Refused(t, p, near.PID(), &messages.Read{Handle: b.Handle(), Size: 4*MiB + 1}, core.ErrTooLarge)
	Refused(t, p, near.PID(), &messages.Write{Handle: b.Handle(), Data: make([]byte, 20*MiB)}, core.ErrTooLarge)
	Refused(t, p, near.PID(), &messages.Write{Id: 1}, core.ErrInvalid)
	Refused(t, p, near.PID(), &messages.Alloc{Size: 1, Connection: 12345}, core.ErrDevice)
	for id := range uint64(16) {
		p.Send(near.PID(), &messages.Write{Id: id, Handle: b.Handle(), Data: make([]byte, 4*MiB)})
	}
	require.Len(t, Collect(t, p, 16), 16)
	require.Equal(t, 1, Stats(t, far).Buffers)
}

func TestSlowCallEndsAtTheTimeoutAndLosesNothing(t *testing.T) {
	if ranApart(t) {
		return
	}
	zeroing := NewBarrier("WriteAt")
	server, client := startNode(t, node.Config{}), startNode(t, node.Config{})
	far := serveDevice(t, server, &Hooked{Device: devices.Sim(GiB), Before: zeroing.Hook})
	near := connect(t, client, far.PID(), actors.WithTimeout(3*time.Second))
	require.ErrorIs(t, ErrorOf(near.TryAlloc(1)), core.ErrDevice)
	zeroing.Open()
	AwaitEmpty(t, far)
	Free(t, Alloc(t, near, 1))
}

func TestABulkWriteThatWasGivenUpLandsBeforeTheNext(t *testing.T) {
	if ranApart(t) {
		return
	}
	stall := NewBarrier("WriteAt")
	stall.Armed.Store(false)
	far, near := remotePair(t, &Hooked{Device: devices.Sim(GiB), Before: stall.Hook})
	b, local := Alloc(t, near, 4*MiB), Alloc(t, far, 4*MiB)
	stall.Armed.Store(true)
	ctx, cancel := context.WithCancel(Background)
	source := Alloc(t, PlainDevice(t, devices.Host()), 4*MiB, actors.Zeroed())
	copied := Async(func() error { return actors.Copy(ctx, b, source) })
	Receive(t, stall.Reached)
	cancel()
	require.ErrorIs(t, Receive(t, copied), context.Canceled)
	stall.Open()
	Write(t, b, Pattern(1, 4*MiB))
	require.True(t, bytes.Equal(Pattern(1, 4*MiB), Contents(t, b)))
	Free(t, b, local, source)
	require.ErrorIs(t, ErrorOf(b.ReadAt(make([]byte, MiB), 0)), core.ErrFreed)
	require.ErrorIs(t, ErrorOf(b.WriteAt(make([]byte, MiB), 0)), core.ErrFreed)
}

func TestNodeAndConnectRefuseClearly(t *testing.T) {
	if ranApart(t) {
		return
	}
	server, client := startNode(t, node.Config{}), startNode(t, node.Config{})
	require.ErrorContains(t, ErrorOf(node.Start(QuietSystem(), node.Config{Address: server.Address()})), "cannot start a node")
	require.ErrorIs(t, ErrorOf(node.Start(server, node.Config{})), core.ErrInvalid)
	oneWay := newAuthority(t).config(t)
	oneWay.ClientAuth = 0
	for _, cfg := range []node.Config{{Address: ":0"}, {Address: "0.0.0.0:0", TLS: oneWay}, {Address: "no port"}, {Address: "localhost:99999"}} {
		require.ErrorIs(t, ErrorOf(node.Start(QuietSystem(), cfg)), core.ErrInvalid)
	}

	far := serveDevice(t, server, devices.Sim(GiB))
	listener := Must(net.Listen("tcp", "127.0.0.1:0")).In(t)
	require.NoError(t, listener.Close())
	require.ErrorIs(t, ErrorOf(actors.Connect(Background, client, actor.NewPID(listener.Addr().String(), "x"))), core.ErrDevice)
	require.ErrorIs(t, ErrorOf(actors.Connect(Background, client, actor.NewPID(server.Address(), "nobody"))), core.ErrDevice)
	require.ErrorContains(t, ErrorOf(actors.Connect(Background, QuietSystem(), far.PID())), "node.Start")

	alias := strings.Replace(server.Address(), "127.0.0.1", "localhost", 1)
	near := connect(t, client, actor.NewPID(alias, far.PID().Id))
	Free(t, Alloc(t, near, 1))
	require.NoError(t, far.Close(Background))
	require.ErrorIs(t, ErrorOf(near.TryAlloc(1)), core.ErrDevice)
}

func TestRemoteReportsHaveReasonsOwnersAgesAndPins(t *testing.T) {
	if ranApart(t) {
		return
	}
	far, near := remotePair(t, devices.Sim(64*MiB), actors.WithStacks())
	share := Share(t, near, "tenant", 0, KiB)
	b := Alloc(t, share, KiB)
	release := Stall(t, NewStream(t, far), Must(far.Buffer(b.Handle())).In(t))
	defer share.AllocFuture(Background, KiB).Cancel()
	AwaitWaiters(t, far, 1)
	require.Contains(t, Must(share.Waiting(Background)).In(t)[0].Reason, "tenant lacks 1024 bytes")

	there, here := Must(far.Live(Background)).In(t)[0], Must(share.Live(Background)).In(t)[0]
	require.Contains(t, here.Owner, near.System().Address()+"/allot-link")
	require.Equal(t, "stream 1 of sim:0", here.PinnedBy)
	require.True(t, !here.Since.IsZero() && here.Since.Equal(there.Since))

	Free(t, b)
	require.Empty(t, Must(share.Live(Background)).In(t))
	require.Empty(t, Ask[*messages.Live](t, NewProbe(far.System()), far.PID(), &messages.GetLive{Id: 1}).Entries)
	require.ErrorContains(t, share.Close(Ended()), "freed but pinned by stream 1 of sim:0")
	release()
}
