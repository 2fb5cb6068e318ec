package node

// This file has gRPC interceptors that work around faults of Proto.Actor's remoting.
//
// The problem: remoting panics on some input from a peer, and recovers well from only one kind of broken link. After a failed dial
// it sleeps for two seconds, and after a failed send or a clean end of the stream it never reaches that node again. Only after a
// failed receive does it tell the watchers, and dial anew for the next message.
//
// The rule: a panic ends one incoming stream and not the process, and every failure of an outgoing stream is shown to remoting
// as a failed receive.
//
// Example: the peer is down. dial hides the error, and returns an outgoing with no stream inside. Remoting sends its greeting,
// which is dropped, and receives a made-up answer. It sends its first batch, which is dropped too. Its next receive then fails
// with the dial's error, so the watchers learn that the peer is gone.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

var errNodeClosed = errors.New("the node is closed")

// refuseUnary refuses every unary call. Remoting's service has two, and both only panic.
func refuseUnary(context.Context, any, *grpc.UnaryServerInfo, grpc.UnaryHandler) (any, error) {
	return nil, status.Error(codes.Unimplemented, "this node has no unary calls")
}

// accept runs the handler of an incoming stream. If remoting panics, as it does for a message of an unknown type, only that
// stream ends.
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

// RecvMsg readdresses every message to this node's own address. A peer may know the node by another name, such as localhost or
// a proxy's address. Remoting would take that name for another node, and forward the message to itself for ever.
func (in incoming) RecvMsg(m any) error {
	err := in.ServerStream.RecvMsg(m)
	if message, ok := m.(*remote.RemoteMessage); ok && err == nil {
		for _, target := range message.GetMessageBatch().GetTargets() {
			// Newer versions of Proto.Actor send only the target's id, and add this node's address themselves.
			if pid, hasAddress := any(target).(*actor.PID); hasAddress {
				pid.Address = in.node.system.Address()
			}
		}
	}
	return err
}

// An outgoing is a stream from remoting to a peer, which turns every failure into a failed receive.
type outgoing struct {
	grpc.ClientStream // nil if the dial failed
	node              *Node
	address           string
	cancel            context.CancelFunc
	greeted           bool   // remoting has received the answer to its greeting
	peer              string // the id of the actor system that answered the greeting
	err               error  // of the dial or the greeting

	sends int
	used  chan struct{} // closes at the first send after the greeting
	ended chan struct{} // closes when remoting ends the stream itself
	end   func()
}

// dial opens an outgoing stream. It never fails: the error is kept for a receive.
func (n *Node) dial(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	n.streams.Add(1)
	out := &outgoing{node: n, address: conn.Target(), used: make(chan struct{}), ended: make(chan struct{}), err: errNodeClosed}
	ctx, out.cancel = context.WithCancel(ctx)
	unhook := context.AfterFunc(n.closing, out.cancel)
	out.end = sync.OnceFunc(func() {
		n.greeted.CompareAndDelete(out.address, out)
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

// cutStale ends remoting's stream to an address, if it leads to another actor system than the one that is there now. It returns once
// remoting has let go of the stream, so that the next message dials anew.
func (n *Node) cutStale(ctx context.Context, address, present string) {
	found, _ := n.greeted.Load(address)
	out, isOpen := found.(*outgoing)
	if !isOpen || out.peer == present {
		return
	}
	out.cancel()
	select {
	case <-out.ended:
	case <-ctx.Done():
	}
}

// SendMsg never fails. A send that goes wrong cancels the stream, which makes the receive fail.
func (out *outgoing) SendMsg(m any) error {
	if out.err == nil {
		// io.EOF means that the stream is broken already. A cancel would then hide the real error from the receive.
		if err := out.ClientStream.SendMsg(m); err != nil && !errors.Is(err, io.EOF) {
			out.cancel()
		}
	}
	if out.sends++; out.sends == 2 { // the first is the greeting
		close(out.used)
	}
	return nil
}

// RecvMsg always lets the greeting succeed, and reports any failure in a later call.
func (out *outgoing) RecvMsg(m any) error {
	if !out.greeted {
		out.greeted = true
		if out.err == nil {
			out.err = out.ClientStream.RecvMsg(m)
		}
		if out.err == nil {
			out.peer = m.(*remote.RemoteMessage).GetConnectResponse().GetMemberId()
			out.node.greeted.Store(out.address, out)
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
	// Remoting announces the link as connected after the greeting. If this failure came before that announcement, remoting would
	// dial again at once. So hold the failure until remoting has sent a batch, which it does only afterwards.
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
		// The node is closing, so the failure is expected. Publish the event that remoting would, without its log of an error.
		out.node.system.EventStream.Publish(&remote.EndpointTerminatedEvent{Address: out.address})
		return io.EOF
	default:
		return fmt.Errorf("the link ended: %v", err) //nolint:errorlint // remoting takes io.EOF to mean that it closed the stream itself
	}
}

func (out *outgoing) CloseSend() error {
	out.end()
	return nil
}
