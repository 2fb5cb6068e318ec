package node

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

// Bulk bytes have gRPC streams of their own. Remoting would marshal each chunk twice, and renewals would queue behind them.
const (
	readMethod, writeMethod = "/allot.v1.Bulk/Read", "/allot.v1.Bulk/Write"
	frameSize               = 256 << 10
	// A connection's further transfers wait for a place.
	mostStreams = 16
	// Its writes together have at most this many frames that are not yet stored, which bounds the server's memory.
	windowFrames = 32
)

// A receipt says that a frame is stored. It has no bytes.
type receipt struct{}

// frameCodec passes bytes through: it sends a *[]byte from frames, and receives a *mem.BufferSlice for the caller to Free.
type frameCodec struct{}

func init() { encoding.RegisterCodecV2(frameCodec{}) } // a server finds a codec only by its name

// framePool does not clear what will be overwritten, as gRPC's own does.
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
	return nil, nil
}

func (frameCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if header, isHeader := v.(*messages.Transfer); isHeader {
		return proto.Unmarshal(data.Materialize(), header)
	}
	data.Ref()
	*v.(*mem.BufferSlice) = data
	return nil
}

// toStatus and fromStatus carry an error's kind across.
func toStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	detailed, _ := status.New(codes.Aborted, "the transfer failed").WithDetails(messages.NewFailed(0, err)) // fails only for codes.OK
	return detailed.Err()
}

func fromStatus(err error) error {
	for _, detail := range status.Convert(err).Details() {
		if failed, ok := detail.(*messages.Failed); ok {
			return failed
		}
	}
	return fmt.Errorf("%w: the transfer broke off: %v", core.ErrDevice, err) //nolint:errorlint // it must match nothing else
}
