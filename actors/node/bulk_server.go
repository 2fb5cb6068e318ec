package node

// This file is the server's side of a transfer. frames.go describes the protocol.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/fault"
	"github.com/allot/allot/internal/handle"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/internal/wire"
	"github.com/allot/allot/messages"
)

// serveBulk serves a transfer, and refuses any other stream.
func (n *Node) serveBulk(method string, stream grpc.ServerStream) error {
	subtypes := metadata.ValueFromIncomingContext(stream.Context(), "content-type")
	if method != readMethod && method != writeMethod || !slices.Contains(subtypes, "application/grpc+"+frameCodec{}.Name()) {
		return status.Error(codes.Unimplemented, "this node has no such method")
	}
	t := new(messages.Transfer)
	if err := stream.RecvMsg(t); err != nil {
		return err
	}
	user := n.room.enter(flow{t.GetConnection(), method})
	defer user.leave()
	if method == readMethod {
		return toStatus(n.serveRead(stream, t, user))
	}
	in := &intake{node: n, transfer: t, user: user}
	return toStatus(in.serve(stream))
}

// Both directions check the handle and the connection anew for each frame, as the device does for each message, since either may
// end during a transfer. A frame's pin does not last while the server waits for the client, so a stalled client cannot keep freed
// memory from being reused.

func (n *Node) serveRead(stream grpc.ServerStream, t *messages.Transfer, user *user) error {
	ctx, out := stream.Context(), &outflow{user: user, sent: make(chan struct{}, 1)}
	for offset, size := 0, int(t.GetHandle().GetSize()); offset < size; {
		most, err := user.awaitPlace(ctx)
		if err != nil {
			return err
		}
		out.unsent.Add(1)
		bytes := frames.Get(min(most, size-offset))
		if err := n.load(ctx, t, offset, *bytes); err != nil {
			return err
		}
		offset += len(*bytes)
		if err := stream.SendMsg(mem.BufferSlice{mem.NewBuffer(bytes, out)}); err != nil {
			return err
		}
	}
	// The frames keep their places until gRPC has sent them.
	for out.unsent.Load() > 0 {
		select {
		case <-out.sent:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// An outflow is the mem.BufferPool of one read, by which gRPC says that it has sent a frame.
type outflow struct {
	user   *user
	unsent atomic.Int32
	sent   chan struct{}
}

func (*outflow) Get(size int) *[]byte { return frames.Get(size) }

func (o *outflow) Put(bytes *[]byte) {
	frames.Put(bytes)
	o.user.giveBack()
	o.unsent.Add(-1)
	signal(o.sent)
}

// load fills one frame of a read.
func (n *Node) load(ctx context.Context, t *messages.Transfer, offset int, p []byte) error {
	ref, err := wire.ResolveTransfer(n.system, t)
	if err != nil {
		return err
	}
	return handle.UsePart(ctx, ref, int64(offset), len(p), handle.ToRead, func(part transfer.Region) error {
		return fault.Shield(ref.Place(), func() error { return transfer.Read(n.closing, p, part) })
	})
}

// An intake is the server's side of one write.
type intake struct {
	node     *Node
	transfer *messages.Transfer
	user     *user

	received, stored int // bytes
	unused           int // places that are lent, and whose frames have not come
	waiting          []waitingFrame
}

// A waitingFrame has come, and is not stored yet.
type waitingFrame struct {
	bytes *mem.Reader
	lent  bool
}

// serve returns when all bytes are stored, or when the client has given up.
func (in *intake) serve(stream grpc.ServerStream) error {
	defer func() {
		for _, frame := range in.waiting {
			_ = frame.bytes.Close() // it never fails
		}
	}()
	size := int(in.transfer.GetHandle().GetSize())
	for receipt := new(messages.Receipt); in.stored < size; {
		if !receipt.Late {
			toCome := (size-in.received-1)/frameSize + 1
			lent := in.user.borrow(toCome - in.unused)
			in.unused += lent
			receipt.Lent = uint32(lent)
		}
		receipt.Clock, receipt.Crowded = int64(transfer.Now()), in.node.room.isCrowded()
		if err := stream.SendMsg(receipt); err != nil {
			return err
		}
		var frame mem.BufferSlice
		err := stream.RecvMsg(&frame)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			receipt, err = in.take(frame)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// take puts a frame behind those that wait, and stores as many as its term allows.
func (in *intake) take(frame mem.BufferSlice) (*messages.Receipt, error) {
	bytes := frame.Reader()
	frame.Free()
	h, err := decodeHeader(bytes)
	receipt := &messages.Receipt{Idle: bytes.Remaining() == 0}
	if err == nil && !receipt.Idle {
		err = in.claimPlace(h)
	}
	if err != nil || receipt.Idle {
		_ = bytes.Close() // it never fails
	} else {
		in.received += bytes.Remaining()
		in.waiting = append(in.waiting, waitingFrame{bytes, h.lent})
	}
	for err == nil && len(in.waiting) > 0 {
		err = in.storeOldest(h.term, receipt)
	}
	if errors.Is(err, transfer.ErrLate) {
		receipt.Late, err = true, nil
	}
	return receipt, err
}

// claimPlace refuses a frame for which the client had no place.
func (in *intake) claimPlace(h header) error {
	switch {
	case h.lent && in.unused > 0:
		in.unused--
	case h.lent || slices.ContainsFunc(in.waiting, func(frame waitingFrame) bool { return !frame.lent }):
		return fmt.Errorf("%w: a frame came for which no place was free; await a Receipt", core.ErrInvalid)
	}
	return nil
}

func (in *intake) storeOldest(term transfer.Term, receipt *messages.Receipt) error {
	n, frame := in.node, in.waiting[0]
	size := frame.bytes.Remaining()
	err := wire.WriteTransfer(n.closing, n.system, in.transfer, in.stored, size, term, func(to transfer.Region) error {
		return store(n.closing, to, frame.bytes)
	})
	if err != nil {
		return err
	}
	_ = frame.bytes.Close() // it never fails
	in.waiting = slices.Delete(in.waiting, 0, 1)
	in.stored += size
	receipt.Idle = false
	if frame.lent {
		in.user.giveBack()
	} else {
		receipt.OwnIsFree = true
	}
	return nil
}

// store writes a received frame, which gRPC may hold in several pieces. Memory that the CPU cannot address needs it in one.
func store(ctx context.Context, to transfer.Region, frame *mem.Reader) error {
	if p, host := to.Bytes(); host {
		_, err := frame.Read(p)
		return err
	}
	whole := frames.Get(to.Size)
	defer frames.Put(whole)
	if _, err := frame.Read(*whole); err != nil {
		return err
	}
	return transfer.Write(ctx, to, *whole)
}
