package tests

import (
	"bytes"
	"context"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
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
	test := exec.Command(os.Args[0], "-test.v", "-test.timeout", "3m", "-test.run", "^"+t.Name()+"$")
	test.Env = append(os.Environ(), apart+"=1", "GORACE=atexit_sleep_ms=0")
	out, err := test.CombinedOutput()
	t.Logf("%s", out)
	require.NoError(t, err)
	return true
}

func startNode(t testing.TB, cfg node.Config) *actor.ActorSystem {
	system := quietSystem()
	n := must(node.Start(system, cfg)).in(t)
	t.Cleanup(func() { require.NoError(t, n.Close(background)) })
	return system
}

func serveDevice(t testing.TB, system *actor.ActorSystem, d devices.Device, opts ...actors.Option) *actors.Device {
	dev := must(actors.SpawnDevice(system, d, opts...)).in(t)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(background, patience)
		defer cancel()
		require.NoError(t, dev.Close(ctx))
	})
	return dev
}

func connect(t testing.TB, system *actor.ActorSystem, pid *actor.PID, opts ...actors.ConnectOption) *actors.Device {
	dev := must(actors.Connect(background, system, pid, opts...)).in(t)
	t.Cleanup(func() { require.NoError(t, dev.Close(background)) })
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
	dirty := alloc(t, far, 8*MiB)
	write(t, dirty, pattern(1, 8*MiB))
	free(t, dirty)

	b, lazy := alloc(t, near, 3*MiB+1, actors.Tagged("far\xff"), actors.AlignedTo(4096)), must(near.Lazy(10)).in(t)
	require.Equal(t, "host:0@"+far.System().Address(), b.Place().String())
	require.Equal(t, b.Size(), bytes.Count(contents(t, b), []byte{0}), "another holder's bytes came through")
	require.True(t, b.HasMemory() && !lazy.HasMemory())
	require.ErrorIs(t, errorOf(lazy.ReadAt(make([]byte, 1), 0)), core.ErrInvalid)
	write(t, lazy, []byte{1})
	require.Equal(t, append([]byte{1}, make([]byte, 9)...), contents(t, lazy))

	want := pattern(2, b.Size())
	write(t, b, want)
	require.True(t, bytes.Equal(want, must(must(far.Buffer(b.Handle())).in(t).Bytes()).in(t)))
	require.Equal(t, b, must(near.Buffer(b.Handle())).in(t))
	require.Equal(t, stats(t, far), stats(t, near))
	require.Equal(t, "far\uFFFD", must(near.Live(background)).in(t)[0].Tag)

	for _, err := range []error{errorOf(b.Bytes()), errorOf(b.Addr()), errorOf(actors.View[int8](b))} {
		require.ErrorIs(t, err, core.ErrNotHost)
	}
	require.ErrorIs(t, errorOf(near.NewStream()), core.ErrInvalid)
	require.ErrorIs(t, errorOf(near.TryAlloc(-1)), core.ErrInvalid)
	require.ErrorIs(t, errorOf(near.TryAlloc(1, actors.AlignedTo(0))), core.ErrInvalid)
	require.ErrorIs(t, errorOf(near.TryAlloc(6*MiB)), core.ErrOutOfMemory)
	require.ErrorIs(t, errorOf(near.Alloc(background, GiB)), core.ErrTooLarge)

	part := must(must(must(b.Slice(7, 5)).in(t).Retain()).in(t).Give(nil)).in(t)
	free(t, b, lazy, alloc(t, near, 0))
	require.ErrorIs(t, b.Free(), core.ErrFreed)
	require.ErrorIs(t, errorOf(b.WriteAt([]byte{1}, 0)), core.ErrFreed)
	require.Equal(t, want[7:12], contents(t, part))
	free(t, part)
	require.NoError(t, near.Flush(background))
	require.NoError(t, near.ResetPeak(background))
	require.Zero(t, stats(t, far).PeakReserved)
}

func TestRemoteWaitsAndOwners(t *testing.T) {
	if ranApart(t) {
		return
	}
	far, near := remotePair(t, devices.Sim(2*MiB))
	owner := newProbe(near.System())
	alloc(t, near, 2*MiB, actors.OwnedBy(owner.pid))
	ctx, cancel := context.WithTimeout(background, 20*time.Millisecond)
	defer cancel()
	err := errorOf(near.Alloc(ctx, 1))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.ErrorIs(t, err, core.ErrOutOfMemory)

	cancelled, served := near.AllocFuture(background, 1), near.AllocFuture(background, 1)
	require.Equal(t, 2, stats(t, near).Waiters)
	cancelled.Cancel()
	require.ErrorIs(t, errorOf(cancelled.Result()), context.Canceled)
	owner.stop(t)
	free(t, must(served.Result()).in(t))

	raceCancelAgainstGrant(t,
		func(ctx context.Context) (actors.Buffer, error) { return near.Alloc(ctx, MiB+1) },
		func(ctx context.Context) *actors.Future { return near.AllocFuture(ctx, MiB+1) })
	awaitEmpty(t, far)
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
	host, wide := plainDevice(t, devices.Host()), alloc(t, near, size+shift)
	chain := []actors.Buffer{
		alloc(t, host, size), must(wide.Slice(0, size)).in(t), must(must(wide.Slice(shift, size)).in(t).Retain()).in(t),
		alloc(t, beside, size), request(t, spawnPool(t, third, pool.Config{Size: size, Max: 1})), alloc(t, host, size),
	}
	want := pattern(1, size)
	write(t, chain[0], want)
	for i := range len(chain) - 1 {
		require.NoError(t, actors.Copy(background, chain[i+1], chain[i]))
	}
	require.True(t, bytes.Equal(want, contents(t, chain[len(chain)-1])))
	free(t, chain...)
}

func TestRemoteCloseFreesWhatTheConnectionHolds(t *testing.T) {
	if ranApart(t) {
		return
	}
	far, near := remotePair(t, devices.Sim(4*MiB))
	other := connect(t, near.System(), far.PID())
	theirs, p := alloc(t, other, 1), spawnPool(t, near, pool.Config{Size: 9, Keep: 2, Max: 3})
	lent := request(t, p, actors.Tagged("lent"))
	owned := alloc(t, near, 1, actors.OwnedBy(newProbe(near.System()).pid))
	must(owned.Retain()).in(t)
	require.Equal(t, lent, must(near.Buffer(lent.Handle())).in(t))
	require.Len(t, must(near.Live(background)).in(t), 4)
	waiter := near.AllocFuture(background, 4*MiB)

	require.NoError(t, near.Close(background))
	require.ErrorIs(t, errorOf(waiter.Result()), core.ErrClosed)
	require.ErrorIs(t, errorOf(near.TryAlloc(1)), core.ErrClosed)
	require.ErrorIs(t, errorOf(p.TryRequest()), core.ErrClosed)
	require.ErrorIs(t, owned.Free(), core.ErrFreed)
	require.ErrorIs(t, errorOf(lent.WriteAt([]byte{1}, 0)), core.ErrFreed)
	require.Equal(t, stats(t, far), stats(t, near))
	require.Equal(t, 1, stats(t, far).Buffers)
	free(t, theirs, lent)
	require.NoError(t, p.Close(background))
}

func TestRemoteLiveComesInPages(t *testing.T) {
	if ranApart(t) {
		return
	}
	far, near := remotePair(t, devices.Sim(GiB))
	var held []actors.Buffer
	for range 3000 {
		held = append(held, alloc(t, far, 1, actors.Tagged(strings.Repeat("x", 1000))))
	}
	require.Len(t, must(near.Live(background)).in(t), len(held))
	free(t, held...)
}

func TestRawMessagesFromAnotherNodeAreBounded(t *testing.T) {
	if ranApart(t) {
		return
	}
	far, near := remotePair(t, devices.Sim(GiB))
	b, p := alloc(t, near, 64*MiB), newProbe(near.System())
	refused(t, p, near.PID(), &messages.Read{Handle: b.Handle(), Size: 4*MiB + 1}, core.ErrTooLarge)
	refused(t, p, near.PID(), &messages.Write{Handle: b.Handle(), Data: make([]byte, 20*MiB)}, core.ErrTooLarge)
	refused(t, p, near.PID(), &messages.Write{Id: 1}, core.ErrInvalid)
	refused(t, p, near.PID(), &messages.Alloc{Size: 1, Connection: 12345}, core.ErrDevice)
	for id := range uint64(16) {
		p.send(near.PID(), &messages.Write{Id: id, Handle: b.Handle(), Data: make([]byte, 4*MiB)})
	}
	require.Len(t, collect(t, p, 16), 16)
	require.Equal(t, 1, stats(t, far).Buffers)
}

func TestSlowCallEndsAtTheTimeoutAndLosesNothing(t *testing.T) {
	if ranApart(t) {
		return
	}
	zeroing := newBarrier("WriteAt")
	server, client := startNode(t, node.Config{}), startNode(t, node.Config{})
	far := serveDevice(t, server, &hooked{Device: devices.Sim(GiB), before: zeroing.hook})
	near := connect(t, client, far.PID(), actors.WithTimeout(3*time.Second))
	require.ErrorIs(t, errorOf(near.TryAlloc(1)), core.ErrDevice)
	zeroing.open()
	awaitEmpty(t, far)
	free(t, alloc(t, near, 1))
}

func TestNodeAndConnectRefuseClearly(t *testing.T) {
	if ranApart(t) {
		return
	}
	server, client := startNode(t, node.Config{}), startNode(t, node.Config{})
	require.ErrorContains(t, errorOf(node.Start(quietSystem(), node.Config{Address: server.Address()})), "cannot start a node")
	require.ErrorIs(t, errorOf(node.Start(server, node.Config{})), core.ErrInvalid)
	oneWay := newAuthority(t).config(t)
	oneWay.ClientAuth = 0
	for _, cfg := range []node.Config{{Address: ":0"}, {Address: "0.0.0.0:0", TLS: oneWay}, {Address: "no port"}, {Address: "localhost:99999"}} {
		require.ErrorIs(t, errorOf(node.Start(quietSystem(), cfg)), core.ErrInvalid)
	}

	far := serveDevice(t, server, devices.Sim(GiB))
	listener := must(net.Listen("tcp", "127.0.0.1:0")).in(t)
	require.NoError(t, listener.Close())
	require.ErrorIs(t, errorOf(actors.Connect(background, client, actor.NewPID(listener.Addr().String(), "x"))), core.ErrDevice)
	require.ErrorIs(t, errorOf(actors.Connect(background, client, actor.NewPID(server.Address(), "nobody"))), core.ErrDevice)
	require.ErrorContains(t, errorOf(actors.Connect(background, quietSystem(), far.PID())), "node.Start")

	alias := strings.Replace(server.Address(), "127.0.0.1", "localhost", 1)
	near := connect(t, client, actor.NewPID(alias, far.PID().Id))
	free(t, alloc(t, near, 1))
	require.NoError(t, far.Close(background))
	require.ErrorIs(t, errorOf(near.TryAlloc(1)), core.ErrDevice)
}
