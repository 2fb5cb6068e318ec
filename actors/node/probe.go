package node

import (
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/credentials"
)

// A probe finds out when a new server is accepting. Remoting starts one in the background, where it reads gRPC's global
// logger, which the next Start replaces: without the wait, two nodes in one process would be a data race.
type probe struct {
	credentials.TransportCredentials
	dialled, accepted chan struct{}
	from              string
	seen              atomic.Bool
}

func newProbe(security credentials.TransportCredentials) *probe {
	return &probe{TransportCredentials: security, dialled: make(chan struct{}), accepted: make(chan struct{})}
}

// await gives up quietly: a node that cannot reach itself may still serve others.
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

// ServerHandshake takes the probe's own connection out of gRPC's hands.
func (p *probe) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	// A later peer may get the same port.
	if <-p.dialled; conn.RemoteAddr().String() != p.from || p.seen.Swap(true) {
		return p.TransportCredentials.ServerHandshake(conn)
	}
	_ = conn.Close() // nothing was sent
	close(p.accepted)
	return nil, nil, credentials.ErrConnDispatched
}
