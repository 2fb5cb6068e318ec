package node

// This file has the direct calls between nodes, which implement wire.Network.
//
// The problem: remoting keeps one connection to each address, and answers come on another that the peer dials. Nothing tells
// whether a silent connection waits for TCP, or leads to a node that is gone, or whether the peer cannot dial back.
//
// The rule: a direct call is a gRPC stream on a new TCP connection, and its answer comes on that stream. It begins with an
// introduction from each side, which names the actor system. If remoting's connection to that address leads to another system,
// the caller cuts that connection.
//
// Example: a server's machine loses power, and another takes its address. Connect calls Meet, and the new server introduces
// itself. The client cuts its silent connection to the old one, so its Attach dials anew.

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/allot/allot/internal/owners"
)

// The methods differ in what follows the introductions.
const (
	greetMethod = "/allot.v1.Node/Greet" // nothing
	meetMethod  = "/allot.v1.Node/Meet"  // the server greets the caller's address, and the stream's status says how that went
	askMethod   = "/allot.v1.Node/Ask"   // the caller sends a PID and a message, and the server that actor's answer
)

// serve handles every gRPC stream that is not remoting's.
func (n *Node) serve(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	if method != greetMethod && method != meetMethod && method != askMethod {
		return n.serveBulk(method, stream)
	}
	caller := new(actor.PID)
	if err := stream.RecvMsg(caller); err != nil {
		return err
	}
	if err := stream.SendMsg(n.introduction()); err != nil {
		return err
	}
	switch method {
	case meetMethod:
		return n.dialBack(stream.Context(), caller)
	case askMethod:
		return n.serveAsk(stream)
	}
	return nil
}

// introduction has the id of the actor system in place of an actor's. Remoting's own message for that differs between versions of Proto.Actor.
func (n *Node) introduction() *actor.PID {
	return &actor.PID{Id: n.system.ID, Address: n.system.Address()}
}

// call dials address, exchanges introductions, and hands the stream to then, with the id of the peer's actor system.
func (n *Node) call(ctx context.Context, address, method string, then func(stream grpc.ClientStream, peer string) error) error {
	n.streams.Add(1)
	defer n.streams.Add(-1)
	if n.closing.Err() != nil {
		return errNodeClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.closing, cancel)()
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(n.security), grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: n.pingTimeout()})) // so ctx bounds the dial
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return err
	}
	_ = stream.SendMsg(n.introduction()) // if this fails, RecvMsg returns the real error
	peer := new(actor.PID)
	if err := stream.RecvMsg(peer); err != nil {
		return err
	}
	n.cutStale(ctx, address, peer.Id)
	return then(stream, peer.Id)
}

// reason gives the text of a gRPC error, without its code.
func reason(err error) string { return status.Convert(err).Message() }

func (n *Node) meet(ctx context.Context, address string) error {
	reached := false
	err := n.call(ctx, address, meetMethod, func(stream grpc.ClientStream, _ string) error {
		reached = true
		return stream.RecvMsg(new(actor.PID))
	})
	switch {
	case !reached && status.Code(err) == codes.Unimplemented:
		return nil // the node speaks another version of the protocol, and the answer to Attach will name it
	case !reached:
		return fmt.Errorf("the node cannot be reached, or refused our certificate: %s", reason(err))
	case errors.Is(err, io.EOF):
		return nil
	}
	return fmt.Errorf("the server cannot dial back to this node at %s; set node.Config.Advertise to an address that it can reach: %s",
		n.system.Address(), reason(err))
}

func (n *Node) dialBack(ctx context.Context, caller *actor.PID) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return n.call(ctx, caller.Address, greetMethod, func(_ grpc.ClientStream, peer string) error {
		if peer != caller.Id {
			return errors.New("another node answers there")
		}
		return nil
	})
}

func (n *Node) ask(ctx context.Context, to *actor.PID, question proto.Message) (proto.Message, error) {
	packed, err := anypb.New(question)
	if err != nil {
		return nil, err
	}
	answer := new(anypb.Any)
	err = n.call(ctx, to.Address, askMethod, func(stream grpc.ClientStream, _ string) error {
		// If a send fails, RecvMsg returns the real error.
		_ = stream.SendMsg(actor.NewPID(to.Address, to.Id))
		_ = stream.SendMsg(packed)
		return stream.RecvMsg(answer)
	})
	if err != nil {
		return nil, err
	}
	return answer.UnmarshalNew()
}

func (n *Node) serveAsk(stream grpc.ServerStream) error {
	to, packed := new(actor.PID), new(anypb.Any)
	if err := stream.RecvMsg(to); err != nil {
		return err
	}
	if err := stream.RecvMsg(packed); err != nil {
		return err
	}
	question, err := packed.UnmarshalNew()
	if err != nil {
		return status.Errorf(codes.InvalidArgument, "the question cannot be read: %v", err)
	}
	registry := n.system.ProcessRegistry
	if _, found := registry.GetLocal(to.Id); !found {
		return status.Error(codes.NotFound, "there is no such actor")
	}
	answers := make(inbox, 1)
	self, _ := registry.Add(answers, owners.UniqueName(n.system, "allot-direct"))
	defer registry.Remove(self)
	root := actor.NewRootContext(n.system, nil)
	root.Send(self, nil) // a PID remembers the process that it first reached, so a late answer is no dead letter
	root.RequestWithCustomSender(n.system.NewLocalPID(to.Id), question, self)
	select {
	case answer := <-answers:
		if err := packed.MarshalFrom(answer); err != nil {
			return err
		}
		return stream.SendMsg(packed)
	case <-stream.Context().Done():
		return stream.Context().Err()
	}
}

// An inbox is an actor.Process that takes one answer. Proto.Actor's futures cannot be given up without a data race.
type inbox chan proto.Message

func (in inbox) SendUserMessage(_ *actor.PID, envelope any) {
	if answer, ok := actor.UnwrapEnvelopeMessage(envelope).(proto.Message); ok {
		select {
		case in <- answer:
		default:
		}
	}
}

func (inbox) SendSystemMessage(*actor.PID, any) {}
func (inbox) Stop(*actor.PID)                   {}
