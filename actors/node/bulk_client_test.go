package node

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"

	"github.com/allot/allot/actors/leaktest"
	"github.com/allot/allot/messages"
)

func TestMain(m *testing.M) { leaktest.Main(m) }

// A pause of either node during the first transfer's handshake ends that connection, but not the link.
func TestATransferOutlastsAFailedHandshake(t *testing.T) {
	const content = "stored"
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		return stream.SendMsg(mem.BufferSlice{mem.SliceBuffer(content)})
	}))
	defer server.Stop()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() {
		if first, err := listener.Accept(); err == nil {
			_ = first.Close()
		}
		_ = server.Serve(listener) // until Stop
	}()

	n := &Node{closing: t.Context(), security: insecure.NewCredentials()}
	channel, err := n.dialBulk(listener.Addr().String())
	require.NoError(t, err)
	defer channel.Close()
	got := make([]byte, len(content))
	require.NoError(t, channel.Read(t.Context(), &messages.Transfer{}, got, func() {}))
	require.Equal(t, content, string(got))
}

func TestOnlyTheCallersOwnClockEndsATransfer(t *testing.T) {
	hasDeadline := make(chan bool, 1)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		_, has := stream.Context().Deadline()
		hasDeadline <- has
		return nil
	}))
	defer server.Stop()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }() // until Stop

	n := &Node{closing: t.Context(), security: insecure.NewCredentials()}
	channel, err := n.dialBulk(listener.Addr().String())
	require.NoError(t, err)
	defer channel.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, channel.Read(ctx, &messages.Transfer{}, nil, func() {}))
	require.False(t, <-hasDeadline)
}
