package node

// This file, with bulk_client.go and bulk_server.go, moves the bytes of buffers between nodes.
//
// The problem: if the bytes went as actor messages, remoting would marshal each chunk twice, and the messages that renew a
// connection's lease would queue behind them.
//
// The rule: each transfer is a gRPC stream of its own, on a connection apart from remoting's. The client sends one
// messages.Transfer, which names the bytes. They then go as frames. In a read the server sends them, as raw bytes. In a write the
// client does, each behind a header, and the server answers the Transfer and each frame with a messages.Receipt.
//
// A frame of a write needs a place in the server's memory before it is sent: its connection's own, or one that a receipt has lent.
// room.go has that rule. Its header also has the term in which the server may store. Frames that come later are kept in their places, and
// the client sends an empty frame with a new term, unless its caller has given up.
//
// Example: a write of 600 KiB is a Transfer and frames of 256, 256 and 88 KiB. The first goes at once, in the connection's own
// place. The receipt for the Transfer lends places for the others.

import (
	"encoding/binary"
	"fmt"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/transfer"
	"github.com/allot/allot/messages"
)

const (
	readMethod, writeMethod   = "/allot.v1.Bulk/Read", "/allot.v1.Bulk/Write"
	frameSize, smallFrameSize = 256 << 10, 64 << 10
	// A connection runs at most this many transfers at once. Further ones wait until one ends.
	mostStreams = 16
	// A header is a term's Sent and Until, of 8 bytes each and little-endian, and a byte that is 1 if the frame takes a lent place.
	headerSize = 17
)

// A header goes before the bytes of each frame of a write.
type header struct {
	term transfer.Term
	lent bool
}

func (h header) encode() mem.Buffer {
	bytes := make(mem.SliceBuffer, headerSize)
	binary.LittleEndian.PutUint64(bytes, uint64(h.term.Sent))
	binary.LittleEndian.PutUint64(bytes[8:], uint64(h.term.Until))
	if h.lent {
		bytes[headerSize-1] = 1
	}
	return bytes
}

// decodeHeader leaves the frame's own bytes in the reader.
func decodeHeader(frame *mem.Reader) (header, error) {
	var bytes [headerSize]byte
	if size := frame.Remaining() - headerSize; size < 0 || size > frameSize {
		return header{}, fmt.Errorf("%w: a frame of %d bytes; it must have a header of %d, and then at most %d", core.ErrInvalid, frame.Remaining(), headerSize, frameSize)
	}
	_, err := frame.Read(bytes[:])
	sent, until := binary.LittleEndian.Uint64(bytes[:]), binary.LittleEndian.Uint64(bytes[8:])
	return header{transfer.Term{Sent: transfer.Instant(sent), Until: transfer.Instant(until)}, bytes[headerSize-1] == 1}, err
}

// frameCodec is the gRPC codec of a transfer. It encodes a Transfer or a Receipt as protobuf, and leaves frames as they are.
// To send a frame, pass a mem.BufferSlice, which gRPC frees. To receive one, pass a *mem.BufferSlice, and Free it.
type frameCodec struct{}

func init() { encoding.RegisterCodecV2(frameCodec{}) } // a server finds a codec only by its name

// framePool is a mem.BufferPool of frames. gRPC's own pool clears each buffer, which is wasted on bytes that will be overwritten.
type framePool struct{ small, large sync.Pool }

var frames = new(framePool)

// holding gives the pool for frames of a size, and their capacity.
func (p *framePool) holding(size int) (*sync.Pool, int) {
	if size <= smallFrameSize {
		return &p.small, smallFrameSize
	}
	return &p.large, frameSize
}

func (p *framePool) Get(size int) *[]byte {
	pool, capacity := p.holding(size)
	bytes, found := pool.Get().(*[]byte)
	if !found {
		bytes = new(make([]byte, capacity))
	}
	*bytes = (*bytes)[:size]
	return bytes
}

func (p *framePool) Put(bytes *[]byte) {
	pool, _ := p.holding(cap(*bytes))
	pool.Put(bytes)
}

func (frameCodec) Name() string { return "allot-bulk" }

func (frameCodec) Marshal(v any) (mem.BufferSlice, error) {
	if frame, isFrame := v.(mem.BufferSlice); isFrame {
		return frame, nil
	}
	bytes, err := proto.Marshal(v.(proto.Message))
	return mem.BufferSlice{mem.SliceBuffer(bytes)}, err
}

func (frameCodec) Unmarshal(data mem.BufferSlice, v any) error {
	if message, isMessage := v.(proto.Message); isMessage {
		return proto.Unmarshal(data.Materialize(), message)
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
