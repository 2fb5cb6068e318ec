package tests

import (
	"cmp"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

// BenchmarkRemoteCopy has both ends in this process, on loopback. The peer is a plain gRPC stream of the same chunks,
// with the same flow-control window, between the same kind of memory.
func BenchmarkRemoteCopy(b *testing.B) {
	const size, chunk = 256 * MiB, 256 * KiB
	host := PlainDevice(b, devices.Host())
	here, peer := Alloc(b, host, size, actors.Zeroed()), Alloc(b, host, size, actors.Zeroed())
	defer Free(b, here, peer)
	_, near := remotePair(b, devices.Host())
	there := Alloc(b, near, size)

	send := func(stream interface{ SendMsg(any) error }, from actors.Buffer) (err error) {
		for p := Must(from.Bytes()).In(b); len(p) > 0 && err == nil; p = p[chunk:] {
			err = stream.SendMsg(&messages.Data{Data: p[:chunk]})
		}
		return err
	}
	store := func(stream interface{ RecvMsg(any) error }, to actors.Buffer) (err error) {
		for p := Must(to.Bytes()).In(b); len(p) > 0 && err == nil; p = p[chunk:] {
			var m messages.Data
			err = stream.RecvMsg(&m)
			copy(p, m.Data)
		}
		return err
	}
	server := grpc.NewServer(grpc.StaticStreamWindowSize(16*MiB), grpc.StaticConnWindowSize(16*MiB), grpc.ReadBufferSize(chunk), grpc.WriteBufferSize(chunk),
		grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			if method, _ := grpc.MethodFromServerStream(stream); method == "/peer/download" {
				return send(stream, peer)
			}
			return cmp.Or(store(stream, peer), stream.SendMsg(&messages.Done{}))
		}))
	listener := Must(net.Listen("tcp", "127.0.0.1:0")).In(b)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	conn := Must(grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(16*MiB), grpc.WithStaticConnWindowSize(16*MiB), grpc.WithReadBufferSize(chunk), grpc.WithWriteBufferSize(chunk))).In(b)
	defer conn.Close()
	open := func(method string) grpc.ClientStream {
		return Must(conn.NewStream(b.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)).In(b)
	}

	for _, c := range []struct {
		name string
		copy func() error
	}{
		{"upload/by=allot", func() error { return actors.Copy(Background, there, here) }},
		{"upload/by=grpc", func() error {
			stream := open("/peer/upload")
			return cmp.Or(send(stream, here), stream.RecvMsg(&messages.Done{}))
		}},
		{"download/by=allot", func() error { return actors.Copy(Background, here, there) }},
		{"download/by=grpc", func() error { return store(open("/peer/download"), here) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.SetBytes(size); b.Loop(); {
				require.NoError(b, c.copy())
			}
		})
	}
}
