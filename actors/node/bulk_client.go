package node

// This file is the client's side of a transfer. frames.go describes the protocol.

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// A channel is a wire.Channel: it carries the transfers of one link, on a gRPC connection of its own.
type channel struct {
	conn   *grpc.ClientConn
	unhook func() bool   // cancels the hook that closes conn when the node closes
	window chan struct{} // holds a token for each frame that the server has yet to store
}

func (n *Node) bulkDialer(options []grpc.DialOption) wire.Dialer {
	options = append(options,
		grpc.WithStaticStreamWindowSize(flowWindow), grpc.WithStaticConnWindowSize(flowWindow), grpc.WithReadBufferSize(ioBuffer),
		// A pause of either node can fail a handshake. With WaitForReady the transfer then waits for the next handshake, until
		// the link's own timeout, instead of failing.
		grpc.WithDefaultCallOptions(grpc.CallContentSubtype(frameCodec{}.Name()), grpc.WaitForReady(true)))
	return func(address string) (wire.Channel, error) {
		conn, err := grpc.NewClient("passthrough:///"+address, options...)
		if err != nil {
			return nil, err
		}
		unhook := context.AfterFunc(n.closing, func() { _ = conn.Close() }) // fails only if conn is closed already
		return &channel{conn, unhook, make(chan struct{}, windowFrames)}, nil
	}
}

func (c *channel) Close() {
	c.unhook()
	_ = c.conn.Close() // fails only if conn is closed already
}

// open starts the stream of a transfer, and sends its header.
func (c *channel) open(ctx context.Context, method string, t *messages.Transfer) (grpc.ClientStream, error) {
	stream, err := c.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		return nil, fromStatus(err)
	}
	_ = stream.SendMsg(t) // if this fails, the next RecvMsg returns the real error
	return stream, nil
}

func (c *channel) Read(ctx context.Context, t *messages.Transfer, p []byte, progress func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.open(ctx, readMethod, t)
	if err != nil {
		return err
	}
	for {
		var frame mem.BufferSlice
		err := stream.RecvMsg(&frame)
		if errors.Is(err, io.EOF) && len(p) == 0 {
			return nil
		} else if err != nil {
			return fromStatus(err)
		}
		p = p[frame.CopyTo(p):]
		frame.Free()
		progress()
	}
}

// Write sends the frames on a second goroutine, while this one takes the receipts.
func (c *channel) Write(ctx context.Context, t *messages.Transfer, progress func(), next func([]byte) bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.open(ctx, writeMethod, t)
	if err != nil {
		return err
	}
	places := make(chan int)
	go func() { places <- c.sendFrames(ctx, stream, int(t.GetHandle().GetSize()), next) }()
	stored := 0
	for {
		err = stream.RecvMsg(new(mem.BufferSlice))
		if err != nil {
			break
		}
		<-c.window
		stored++
		progress()
	}
	cancel()
	// After a failure, some frames never get a receipt. Free their places, since other writes share the window.
	for range <-places - stored {
		<-c.window
	}
	if !errors.Is(err, io.EOF) {
		return fromStatus(err)
	}
	return nil
}

// sendFrames sends size bytes, and has next fill each frame. It returns the number of places that it took in the window.
func (c *channel) sendFrames(ctx context.Context, stream grpc.ClientStream, size int, next func([]byte) bool) (places int) {
	for left := size; left > 0; left -= frameSize {
		select {
		case c.window <- struct{}{}:
			places++
		case <-ctx.Done():
			return places
		}
		frame := frames.Get(min(frameSize, left))
		if !next(*frame) || stream.SendMsg(frame) != nil { // Write's RecvMsg returns the real error of a send
			break
		}
	}
	_ = stream.CloseSend() // it never fails
	return places
}
