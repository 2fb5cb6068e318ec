package node

// This file is the client's side of a transfer. frames.go describes the protocol.

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"

	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// A channel is a wire.Channel: it carries the transfers of one link, on a gRPC connection of its own.
type channel struct {
	conn   *grpc.ClientConn
	unhook func() bool   // cancels the hook that closes conn when the node closes
	own    chan struct{} // holds a token while a frame has the connection's own place at the server
	roomy  atomic.Bool   // the last receipt said that the server is not crowded
}

func (n *Node) dialBulk(address string) (wire.Channel, error) {
	options := append(n.dialOptions(),
		grpc.WithStaticStreamWindowSize(flowWindow), grpc.WithStaticConnWindowSize(flowWindow), grpc.WithReadBufferSize(ioBuffer),
		// A pause of either node can fail a handshake. With WaitForReady the transfer then waits for the next handshake, until
		// the link's own timeout, instead of failing.
		grpc.WithDefaultCallOptions(grpc.CallContentSubtype(frameCodec{}.Name()), grpc.WaitForReady(true)))
	conn, err := grpc.NewClient("passthrough:///"+address, options...)
	if err != nil {
		return nil, err
	}
	unhook := context.AfterFunc(n.closing, func() { _ = conn.Close() }) // fails only if conn is closed already
	return &channel{conn: conn, unhook: unhook, own: make(chan struct{}, 1)}, nil
}

func (c *channel) Close() {
	c.unhook()
	_ = c.conn.Close() // fails only if conn is closed already
}

// hiddenDeadline keeps a context's deadline from gRPC, which would pass it to the server. The server could then end the stream just
// before the caller's context has ended, and that would look like a failure of the link.
type hiddenDeadline struct{ context.Context }

func (hiddenDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

// open starts the stream of a transfer, and sends its header.
func (c *channel) open(ctx context.Context, method string, t *messages.Transfer) (grpc.ClientStream, error) {
	stream, err := c.conn.NewStream(hiddenDeadline{ctx}, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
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

// An upload is one write. One goroutine sends its frames, while another takes the receipts.
type upload struct {
	*channel
	stream grpc.ClientStream
	permit wire.Permit

	lent       chan struct{} // a token for each place that is lent and unused
	renew      chan struct{} // asks for an empty frame
	holdsOwn   atomic.Bool
	unanswered atomic.Int32 // the Transfer and the frames that have no receipt yet
}

func (c *channel) Write(ctx context.Context, t *messages.Transfer, p []byte, stop <-chan struct{}, permit wire.Permit, progress func()) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.open(ctx, writeMethod, t)
	if err != nil {
		return err
	}
	u := &upload{channel: c, stream: stream, permit: permit, lent: make(chan struct{}, sharedPlaces), renew: make(chan struct{}, 1)}
	u.unanswered.Store(1)
	var sender sync.WaitGroup
	sender.Go(func() { u.sendFrames(ctx, p, stop) })
	err = u.takeReceipts(progress)
	cancel()
	sender.Wait()
	u.freeOwn()
	return err
}

func (u *upload) freeOwn() {
	if u.holdsOwn.Swap(false) {
		<-u.own
	}
}

// takeReceipts returns when the stream has ended.
func (u *upload) takeReceipts(progress func()) error {
	for receipt := new(messages.Receipt); ; {
		if err := u.stream.RecvMsg(receipt); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fromStatus(err)
		}
		u.permit.Heard(transfer.Instant(receipt.Clock))
		u.roomy.Store(!receipt.Crowded)
		if receipt.OwnIsFree {
			u.freeOwn()
		}
		for range min(receipt.Lent, sharedPlaces) {
			signal(u.lent)
		}
		if !receipt.Idle {
			progress()
		} else if receipt.Late {
			u.permit.Lengthen() // if it cannot, the transfer ends for want of progress
		}
		// An empty frame that was sent behind others would be as late as they are.
		if u.unanswered.Add(-1) == 0 && receipt.Late {
			signal(u.renew)
		}
	}
}

// signal adds a token, unless the channel is full.
func signal(tokens chan<- struct{}) {
	select {
	case tokens <- struct{}{}:
	default:
	}
}

// sendFrames sends p as places come free, and an empty frame whenever one is asked for, until ctx ends or stop is closed.
func (u *upload) sendFrames(ctx context.Context, p []byte, stop <-chan struct{}) {
	for {
		size, own, lent := min(len(p), frameSize), u.own, u.lent
		if size == 0 {
			own, lent = nil, nil
		} else if len(lent) > 0 {
			own = nil // another write may have nothing else
		}
		var h header
		select {
		case own <- struct{}{}:
			u.holdsOwn.Store(true)
			if !u.roomy.Load() {
				size = min(size, smallFrameSize)
			}
		case <-lent:
			h.lent = true
		case <-u.renew:
			size = 0
		case <-stop:
			_ = u.stream.CloseSend() // it never fails
			return
		case <-ctx.Done():
			return
		}
		h.term = u.permit.Extend()
		frame := mem.BufferSlice{h.encode()}
		if size > 0 {
			bytes := frames.Get(size)
			p = p[copy(*bytes, p):]
			frame = append(frame, mem.NewBuffer(bytes, frames))
		}
		u.unanswered.Add(1)
		if u.stream.SendMsg(frame) != nil { // takeReceipts gets the real error
			return
		}
	}
}
