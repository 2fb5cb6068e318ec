package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// This file guards remoting's gRPC streams against its own faults.

var errNodeClosed = errors.New("the node is closed")

// refuseUnary stands in front of two calls that remoting implements by a panic.
func refuseUnary(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
	return nil, status.Error(codes.Unimplemented, "this node has no unary calls")
}

// accept ends a stream on which remoting panics, as it does for a message of an unknown type, and not the process.
func (n *Node) accept(server any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) (err error) {
	n.streams.Add(1)
	defer n.streams.Add(-1)
	defer func() {
		if recovered := recover(); recovered != nil {
			err = status.Errorf(codes.InvalidArgument, "a message cannot be read: %v", recovered)
		}
	}()
	return handle(server, incoming{stream, n})
}

type incoming struct {
	grpc.ServerStream
	node *Node
}

// RecvMsg takes every message as meant for this node. Remoting would send one that has another name for it (localhost, or
// a proxy's address) round and round.
func (in incoming) RecvMsg(m any) error {
	err := in.ServerStream.RecvMsg(m)
	if message, ok := m.(*remote.RemoteMessage); ok && err == nil {
		for _, target := range message.GetMessageBatch().GetTargets() {
			target.Address = in.node.system.Address()
		}
	}
	return err
}

// An outgoing stream turns every failure into a failed receive, the only one that remoting handles well: it tells the
// watchers, and dials anew for the next message. After a failed dial it would sleep for two seconds, and after a failed send
// or a clean end it would never reach that node again.
type outgoing struct {
	grpc.ClientStream // nil if the dial failed
	node              *Node
	address           string
	cancel            context.CancelFunc
	greeted           bool
	err               error // of the dial or the greeting

	sends       int
	used, ended chan struct{}
	end         func()
}

func (n *Node) dial(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	n.streams.Add(1)
	out := &outgoing{node: n, address: conn.Target(), used: make(chan struct{}), ended: make(chan struct{}), err: errNodeClosed}
	ctx, out.cancel = context.WithCancel(ctx)
	unhook := context.AfterFunc(n.closing, out.cancel)
	out.end = sync.OnceFunc(func() {
		close(out.ended)
		unhook()
		out.cancel()
		n.streams.Add(-1)
	})
	if n.closing.Err() == nil {
		out.ClientStream, out.err = open(ctx, desc, conn, method, opts...)
	}
	return out, nil
}

func (out *outgoing) SendMsg(m any) error {
	if out.err == nil {
		// On io.EOF the receive has the real error.
		if err := out.ClientStream.SendMsg(m); err != nil && !errors.Is(err, io.EOF) {
			out.cancel()
		}
	}
	if out.sends++; out.sends == 2 { // the first is the greeting
		close(out.used)
	}
	return nil
}

func (out *outgoing) RecvMsg(m any) error {
	if !out.greeted {
		out.greeted = true
		if out.err == nil {
			out.err = out.ClientStream.RecvMsg(m)
		}
		m.(*remote.RemoteMessage).MessageType = &remote.RemoteMessage_ConnectResponse{}
		return nil
	}
	err := out.err
	if err == nil {
		if err = out.ClientStream.RecvMsg(m); err == nil {
			return nil
		}
	}
	// Remoting announces the link after the greeting. If the failure overtook that, it would dial again at once.
	select {
	case <-out.used:
	case <-out.ended:
	case <-out.node.closing.Done():
		time.Sleep(10 * time.Millisecond)
	}
	select {
	case <-out.ended:
		return io.EOF
	default:
	}
	select {
	case <-out.node.closing.Done():
		// This is all that remoting would do, but for logging an error.
		out.node.system.EventStream.Publish(&remote.EndpointTerminatedEvent{Address: out.address})
		return io.EOF
	default:
		return fmt.Errorf("the link ended: %v", err) //nolint:errorlint // io.EOF would be taken for our own doing
	}
}

func (out *outgoing) CloseSend() error {
	out.end()
	return nil
}
