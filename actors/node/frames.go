package node

// This file, with bulk_client.go and bulk_server.go, moves the bytes of buffers between nodes.
//
// The problem: if the bytes went as actor messages, remoting would marshal each chunk twice, and the messages that renew a
// connection's lease would queue behind them.
//
// The rule: each transfer is a gRPC stream of its own, on a connection apart from remoting's. The client sends one
// messages.Transfer, which names the bytes. They then go as raw frames. In a read the server sends the frames. In a write the
// client sends them, and the server answers each with a receipt once it is stored.
//
// Example: a write of 600 KiB is a Transfer and frames of 256, 256 and 88 KiB. Each frame takes one of the connection's
// windowFrames places before it is sent, and its receipt frees that place.

import (
	"fmt"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/core"
	"github.com/allot/allot/messages"
)

const (
	readMethod, writeMethod = "/allot.v1.Bulk/Read", "/allot.v1.Bulk/Write"
	frameSize               = 256 << 10
	// A connection runs at most this many transfers at once. Further ones wait until one ends.
	mostStreams = 16
	// All of a connection's writes together have at most this many frames sent and not yet stored. That bounds the server's memory.
	windowFrames = 32
)

// A receipt says that a frame is stored. It has no bytes.
type receipt struct{}

// frameCodec is the gRPC codec of a transfer. It encodes the opening messages.Transfer as protobuf, and leaves frames as they are.
// To send a frame, pass a *[]byte from frames, which gRPC puts back. To receive one, pass a *mem.BufferSlice, and Free it.
type frameCodec struct{}

func init() { encoding.RegisterCodecV2(frameCodec{}) } // a server finds a codec only by its name

// framePool is a mem.BufferPool of frames. gRPC's own pool clears each buffer, which is wasted on bytes that will be overwritten.
type framePool struct{ sync.Pool }

var frames = &framePool{sync.Pool{New: func() any { return new(make([]byte, frameSize)) }}}

func (p *framePool) Get(size int) *[]byte {
	bytes := p.Pool.Get().(*[]byte)
	*bytes = (*bytes)[:size]
	return bytes
}

func (p *framePool) Put(bytes *[]byte) { p.Pool.Put(bytes) }

func (frameCodec) Name() string { return "allot-bulk" }

func (frameCodec) Marshal(v any) (mem.BufferSlice, error) {
	switch v := v.(type) {
	case *messages.Transfer:
		bytes, err := proto.Marshal(v)
		return mem.BufferSlice{mem.SliceBuffer(bytes)}, err
	case *[]byte:
		return mem.BufferSlice{mem.NewBuffer(v, frames)}, nil
	}
	return nil, nil // a receipt
}

func (frameCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if header, isHeader := v.(*messages.Transfer); isHeader {
		return proto.Unmarshal(data.Materialize(), header)
	}
	data.Ref()
	*v.(*mem.BufferSlice) = data
	return nil
}

// toStatus puts an error into a gRPC status as a messages.Failed, so that errors.Is still matches it on the client.
func toStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	detailed, _ := status.New(codes.Aborted, "the transfer failed").WithDetails(messages.NewFailed(0, err)) // fails only for codes.OK
	return detailed.Err()
}

// fromStatus undoes toStatus. Any other error is a failure of the link, and becomes core.ErrDevice.
func fromStatus(err error) error {
	for _, detail := range status.Convert(err).Details() {
		if failed, ok := detail.(*messages.Failed); ok {
			return failed
		}
	}
	return fmt.Errorf("%w: the transfer broke off: %v", core.ErrDevice, err) //nolint:errorlint // the result must match ErrDevice only, and not the cause too
}
