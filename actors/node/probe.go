package node

import (
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"
)

// A probe lets Start wait until the node's gRPC server is accepting connections.
//
// Remoting starts the server on a background goroutine, which reads gRPC's global logger, and the next Start replaces that
// logger. Without the wait, two nodes in one process would be a data race. So Start dials its own node once. The probe wraps the
// server's credentials, and recognizes that connection by its source address when the server begins the handshake.
type probe struct {
	credentials.TransportCredentials
	dialled, accepted chan struct{}
	from              string // the source address of the probe's connection, set before dialled closes
	seen              atomic.Bool
}

func newProbe(security credentials.TransportCredentials) *probe {
	return &probe{TransportCredentials: security, dialled: make(chan struct{}), accepted: make(chan struct{})}
}

// await dials address, and returns once the server has accepted that connection. If either step fails or takes over a second, it
// gives up with no error: a node that cannot reach itself may still serve others.
func (p *probe) await(address string) {
	conn, err := net.DialTimeout("tcp", address, time.Second)
	if err != nil {
		close(p.dialled)
		return
	}
	defer conn.Close()
	p.from = conn.LocalAddr().String()
	close(p.dialled)
	select {
	case <-p.accepted:
	case <-time.After(time.Second):
	}
}

// ServerHandshake closes the probe's own connection, and tells gRPC to forget it. Any other connection gets the real handshake.
func (p *probe) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	// Only the first connection from that address is the probe's: a later peer may get the same port.
	if <-p.dialled; conn.RemoteAddr().String() != p.from || p.seen.Swap(true) {
		return p.TransportCredentials.ServerHandshake(conn)
	}
	_ = conn.Close() // nothing was sent
	close(p.accepted)
	return nil, nil, credentials.ErrConnDispatched
}
