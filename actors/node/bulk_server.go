package node

// This file is the server's side of a transfer. frames.go describes the protocol.

import (
	"context"
	"errors"
	"io"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/shell"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

// serveBulk handles every gRPC stream that is not remoting's, and refuses those that are not transfers.
func (n *Node) serveBulk(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	subtypes := metadata.ValueFromIncomingContext(stream.Context(), "content-type")
	if method != readMethod && method != writeMethod || !slices.Contains(subtypes, "application/grpc+"+frameCodec{}.Name()) {
		return status.Error(codes.Unimplemented, "this node has no such method")
	}
	t := new(messages.Transfer)
	if err := stream.RecvMsg(t); err != nil {
		return err
	}
	if method == readMethod {
		return toStatus(n.serveRead(stream, t))
	}
	return toStatus(n.serveWrite(stream, t))
}

// withPart pins the bytes of one frame, and calls move with them. It checks the handle and the connection anew for each frame, as
// the device does for each message, since either may end during a transfer. The pin lasts only for move and not while the
// server waits for the client, so a stalled client cannot keep freed memory from being reused.
func (n *Node) withPart(t *messages.Transfer, offset, size int, access handle.Access, move func(transfer.Region) error) error {
	ref, err := shell.ResolveTransfer(n.system, t)
	if err != nil {
		return err
	}
	pin, err := handle.PinPart(ref, int64(offset), size, access)
	if err != nil || size == 0 {
		return err
	}
	defer pin.Release()
	if err := pin.Wait(n.closing); err != nil {
		return err
	}
	return fault.Shield(ref.Place(), func() error { return move(pin.Region) })
}

func (n *Node) serveRead(stream grpc.ServerStream, t *messages.Transfer) error {
	for offset, size := 0, int(t.GetHandle().GetSize()); offset < size; offset += frameSize {
		frame := frames.Get(min(frameSize, size-offset))
		err := n.withPart(t, offset, len(*frame), handle.ToRead, func(from transfer.Region) error { return transfer.Read(n.closing, *frame, from) })
		if err == nil {
			err = stream.SendMsg(frame)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) serveWrite(stream grpc.ServerStream, t *messages.Transfer) error {
	for offset := 0; ; {
		var frame mem.BufferSlice
		if err := stream.RecvMsg(&frame); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		size := frame.Len()
		err := n.withPart(t, offset, size, handle.ToWrite, func(to transfer.Region) error { return store(n.closing, to, frame) })
		frame.Free()
		if err == nil {
			err = stream.SendMsg(receipt{})
		}
		if err != nil {
			return err
		}
		offset += size
	}
}

// store writes a received frame, which gRPC may hold in several pieces. Memory that the CPU cannot address needs it in one.
func store(ctx context.Context, to transfer.Region, frame mem.BufferSlice) error {
	if p, host := to.Bytes(); host {
		frame.CopyTo(p)
		return nil
	}
	whole := frame.MaterializeToBuffer(mem.DefaultBufferPool())
	defer whole.Free()
	return transfer.Write(ctx, to, whole.ReadOnlyData())
}
