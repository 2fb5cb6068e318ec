package tests

import (
	"bytes"
	"context"
	"flag"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

var (
	transitConnections = flag.Int("transit.connections", 30, "the connections in TestBytesInTransitAreBoundedForTheServer")
	transitRounds      = flag.Int("transit.rounds", 1, "how often each of their goroutines moves its bytes")
)

func TestBytesInTransitAreBoundedForTheServer(t *testing.T) {
	if RaceDetector() {
		t.Skip("the race detector multiplies resident memory")
	}
	if ranApart(t) {
		return
	}
	const size, goroutines = 2 * MiB, 8
	server := startChild(t, "server", "")
	pid, system := actor.NewPID(server.line(), servedName), startNode(t, node.Config{})
	idle, data := peakResident(t, server.Process.Pid), Pattern(1, size)
	var buffers []actors.Buffer
	for range *transitConnections {
		buffers = append(buffers, Alloc(t, connect(t, system, pid, actors.WithTimeout(time.Minute)), size))
	}
	for _, load := range []struct {
		name string
		move func(b actors.Buffer) error
	}{
		{"large writes", func(b actors.Buffer) error { return ErrorOf(b.WriteAt(data, 0)) }},
		{"small writes", func(b actors.Buffer) error { return ErrorOf(b.WriteAt(data[:63*KiB], 0)) }},
		{"reads", func(b actors.Buffer) error { return ErrorOf(b.ReadAt(make([]byte, size/2), 0)) }},
	} {
		var all sync.WaitGroup
		for i := range goroutines * len(buffers) {
			all.Go(func() {
				for range *transitRounds {
					assert.NoError(t, load.move(buffers[i%len(buffers)]))
				}
			})
		}
		all.Wait()
		beyond := peakResident(t, server.Process.Pid) - idle - size*len(buffers)
		t.Logf("after %s, the peak is %d MiB beyond the idle server and its buffers", load.name, beyond/MiB)
		assert.Less(t, beyond, 64*MiB)
	}
}

// A dam forwards to a port on loopback. It holds up the first connection that carries damMarker, until it is opened.
type dam struct {
	address         string
	reached, opened chan struct{}
	passed          atomic.Int64 // bytes of that connection, since then
}

var damMarker = bytes.Repeat([]byte{0xAA}, 64)

func startDam(t *testing.T, target string) *dam {
	listener := Must(net.Listen("tcp", "127.0.0.1:0")).In(t)
	d := &dam{address: listener.Addr().String(), reached: make(chan struct{}), opened: make(chan struct{})}
	var used atomic.Bool
	var running sync.WaitGroup
	forward := func(server, client net.Conn) {
		defer server.Close()
		defer context.AfterFunc(t.Context(), func() { _ = client.Close() })()
		for p, held := make([]byte, 64*KiB), false; ; {
			n, err := client.Read(p)
			if err != nil {
				return
			}
			if bytes.Contains(p[:n], damMarker) && !used.Swap(true) {
				held = true
				close(d.reached)
				select {
				case <-d.opened:
				case <-t.Context().Done():
				}
			}
			_, _ = server.Write(p[:n]) // the other direction sees any failure
			if held {
				d.passed.Add(int64(n))
			}
		}
	}
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", target); err == nil {
				running.Go(func() { forward(server, client) })
				running.Go(func() { _, _ = io.Copy(client, server) })
			}
		}
	})
	t.Cleanup(func() {
		require.NoError(t, listener.Close())
		running.Wait()
	})
	return d
}

// behindDam gives one buffer as the server sees it, and as a client does whose way there has a dam.
func behindDam(t *testing.T, size int) (onServer, onClient actors.Buffer, _ *dam) {
	server, client := startNode(t, node.Config{}), startNode(t, node.Config{})
	far := serveDevice(t, server, devices.Host())
	d := startDam(t, server.Address())
	near := Must(actors.Connect(Background, client, actor.NewPID(d.address, far.PID().Id))).In(t)
	onServer = Alloc(t, far, size)
	t.Cleanup(func() {
		_ = near.Close(Ended()) // the dam has closed by now
		Free(t, onServer)
	})
	return onServer, Must(near.Buffer(onServer.Handle())).In(t), d
}

func TestBulkBytesThatComeAfterTheirCopyAreDropped(t *testing.T) {
	if ranApart(t) {
		return
	}
	const size = 64 * KiB // one frame, which needs no answer before it is sent
	onServer, onClient, dam := behindDam(t, size)
	source := Alloc(t, PlainDevice(t, devices.Host()), size)
	defer Free(t, source)
	Write(t, source, bytes.Repeat(damMarker, size/len(damMarker)))
	ctx, cancel := context.WithCancel(Background)
	copied := Async(func() error { return actors.Copy(ctx, onClient, source) })
	Receive(t, dam.reached)
	cancel()
	require.ErrorIs(t, Receive(t, copied), context.Canceled)

	Write(t, onServer, Pattern(1, size))
	close(dam.opened)
	Eventually(t, "the old bytes have arrived", func() bool { return dam.passed.Load() >= size })
	require.True(t, bytes.Equal(Pattern(1, size), Contents(t, onClient)), "this read goes behind them, on the same connection")
	require.True(t, bytes.Equal(Pattern(1, size), Contents(t, onServer)))
}

func TestABulkWriteOutlastsAStall(t *testing.T) {
	if ranApart(t) {
		return
	}
	const size = 20*MiB + 1
	onServer, onClient, dam := behindDam(t, size)
	data := Pattern(1, size)
	copy(data[MiB:], bytes.Repeat(damMarker, 4))
	written := Async(func() error { return ErrorOf(onClient.WriteAt(data, 0)) })
	Receive(t, dam.reached)
	time.AfterFunc(600*time.Millisecond, func() { close(dam.opened) }) // the frames' permit has ended by then
	require.NoError(t, Receive(t, written))
	require.True(t, bytes.Equal(data, Contents(t, onServer)))
}

// A frame that the device has begun to store may outlast its Copy. A later write on the server waits for it.
func TestALaterWriteWaitsForAFrameThatIsBeingStored(t *testing.T) {
	if ranApart(t) {
		return
	}
	const size = 128 * KiB
	stall := NewBarrier("WriteAt")
	stall.Armed.Store(false)
	far, near := remotePair(t, &Hooked{Device: devices.Sim(GiB), Before: stall.Hook})
	b, source := Alloc(t, near, size), Alloc(t, PlainDevice(t, devices.Host()), size, actors.Zeroed())
	defer Free(t, source)
	stall.Armed.Store(true)
	ctx, cancel := context.WithCancel(Background)
	copied := Async(func() error { return actors.Copy(ctx, b, source) })
	Receive(t, stall.Reached)
	stall.Armed.Store(false)
	onServer := Must(far.Buffer(b.Handle())).In(t)
	written := Async(func() error { return ErrorOf(onServer.WriteAt(Pattern(1, size), 0)) })
	cancel()
	require.ErrorIs(t, Receive(t, copied), context.Canceled)
	stall.Open()
	require.NoError(t, Receive(t, written))
	require.True(t, bytes.Equal(Pattern(1, size), Contents(t, b)))
}
