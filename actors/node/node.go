// Package node puts an actor system on the network, with Proto.Actor's own remoting set up for allot's transfers. Both
// the program that has a device and the one that calls actors.Connect start a node, and each dials the other.
//
// A peer that gets in is trusted with the whole actor system: it can message or stop any actor. Mutual TLS is the only
// boundary.
package node

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/eventstream"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	"github.com/allot/allot/core"
)

// Config describes a Node.
type Config struct {
	_ struct{}
	// Address is the host:port to listen on; port 0 picks one, which the system's Address then gives. Empty means
	// 127.0.0.1:0.
	Address string
	// TLS is for both listening and dialling. It is mutual if it has a certificate, ClientCAs, and
	// tls.RequireAndVerifyClientCert, and does not skip verification.
	TLS *tls.Config
	// Insecure allows an address other than loopback without mutual TLS.
	Insecure bool
}

const (
	// Remoting packs up to batchSize messages into one gRPC message, and loses them all if that is above maxMessage. So
	// maxMessage is large enough even for a batch of Write messages that are far too long: the device then refuses each of
	// them with an answer.
	batchSize, maxMessage = 8, 1 << 30
	// The first size of remoting's queue for a peer, which grows as needed. The default would take 16 MiB for each peer.
	queueSize = 1024
	// gRPC's flow-control window. It is more than a connection ever has in flight, so flow control never stalls a transfer.
	flowWindow = 16 << 20
	ioBuffer   = 256 << 10
	// A server has such buffers for each busy connection, so they are smaller.
	serverBuffer = 64 << 10
	// gRPC's keepalive pings only close the sockets of a silent peer: a device notices the silence by itself, when the
	// connection's lease runs out. pingAfter is the shortest interval that gRPC allows. gRPC also uses pingTimeout as TCP's
	// timeout, so it must be longer than the lease, or a pause during a transfer would end the link.
	pingAfter, pingTimeout, dialTimeout = 10 * time.Second, time.Minute, 5 * time.Second
)

// Node is an actor system's place on the network.
type Node struct {
	system  *actor.ActorSystem
	remote  *remote.Remote
	closing context.Context // ends when the shutdown begins
	close   context.CancelFunc
	once    sync.Once
	closed  chan struct{} // closes when the shutdown has finished

	room room // for the frames of all transfers that this node serves

	// shutDown waits on these for the last goroutines to end.
	streams        atomic.Int64 // the open gRPC streams, in either direction
	deadLetters    *eventstream.Subscription
	lastDeadLetter atomic.Pointer[time.Time]
}

// Start listens, and gives the system its address, so call it before spawning actors. The caller must Close the node, and
// a system can have only one in its life. It gives an error for a busy port, and core.ErrInvalid for a bad
// Config. As a side effect, Proto.Actor silences gRPC's global logger.
func Start(system *actor.ActorSystem, cfg Config) (n *Node, err error) {
	if system == nil || system.ProcessRegistry == nil {
		return nil, fmt.Errorf("%w: the actor system is nil or zero", core.ErrInvalid)
	}
	if len(system.ProcessRegistry.RemoteHandlers) > 0 {
		return nil, fmt.Errorf("%w: the actor system has been a node before, at %s", core.ErrInvalid, system.Address())
	}
	host, port, err := cfg.endpoint()
	if err != nil {
		return nil, err
	}
	n = &Node{system: system, closed: make(chan struct{})}
	n.closing, n.close = context.WithCancel(context.Background())
	security := insecure.NewCredentials()
	if cfg.TLS != nil {
		security = credentials.NewTLS(withClientCertificate(cfg.TLS))
	}
	accepting := newProbe(security)
	config := remote.Configure(host, port, n.options(accepting)...)
	config.MaxRetryCount = 1
	n.remote = remote.NewRemote(system, config)
	system.Extensions.Register(n.bulkDialer(dialOptions(accepting)))
	defer func() {
		if recovered := recover(); recovered != nil { // remoting panics if it cannot listen
			n, err = nil, fmt.Errorf("allot: cannot start a node on %s: %v", config.Address(), recovered)
		}
	}()
	n.remote.Start()
	accepting.await(system.Address())
	n.deadLetters = system.EventStream.Subscribe(func(event any) {
		if _, dead := event.(*actor.DeadLetterEvent); dead {
			n.lastDeadLetter.Store(new(time.Now()))
		}
	})
	return n, nil
}

// endpoint parses the address, and refuses one that other machines could reach without mutual TLS.
func (cfg Config) endpoint() (host string, port int, err error) {
	host, portText, err := net.SplitHostPort(cmp.Or(cfg.Address, "127.0.0.1:0"))
	number, portErr := strconv.ParseUint(portText, 10, 16)
	if err := cmp.Or(err, portErr); err != nil {
		return "", 0, fmt.Errorf("%w: the address %q is not host:port: %w", core.ErrInvalid, cfg.Address, err)
	}
	ip, _ := netip.ParseAddr(host)
	if !ip.IsLoopback() && host != "localhost" && !cfg.Insecure && !isMutual(cfg.TLS) {
		return "", 0, fmt.Errorf("%w: %q is not loopback, and any peer could use every actor; configure mutual TLS "+
			"(a certificate, ClientCAs and RequireAndVerifyClientCert), or set Insecure", core.ErrInvalid, cfg.Address)
	}
	if strings.Contains(host, ":") {
		host = "[" + host + "]" // remoting joins host and port with a bare colon
	}
	return host, int(number), nil
}

// withClientCertificate completes a TLS config whose only certificate comes from GetCertificate. Package tls calls that function
// only for a server, so the node would otherwise have no certificate to show when it dials.
func withClientCertificate(c *tls.Config) *tls.Config {
	if len(c.Certificates) > 0 || c.GetClientCertificate != nil || c.GetCertificate == nil {
		return c
	}
	c = c.Clone()
	c.GetClientCertificate = func(asked *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		certificate, err := c.GetCertificate(&tls.ClientHelloInfo{SignatureSchemes: asked.SignatureSchemes, SupportedVersions: []uint16{asked.Version}})
		return cmp.Or(certificate, new(tls.Certificate)), err
	}
	return c
}

func isMutual(c *tls.Config) bool {
	return c != nil && c.ClientAuth == tls.RequireAndVerifyClientCert && c.ClientCAs != nil && !c.InsecureSkipVerify &&
		(len(c.Certificates) > 0 || c.GetCertificate != nil)
}

func (n *Node) options(security credentials.TransportCredentials) []remote.ConfigOption {
	return []remote.ConfigOption{
		remote.WithEndpointWriterBatchSize(batchSize),
		remote.WithEndpointWriterQueueSize(queueSize),
		remote.WithServerOptions(
			grpc.Creds(security), grpc.MaxRecvMsgSize(maxMessage), grpc.ConnectionTimeout(dialTimeout),
			grpc.StaticStreamWindowSize(flowWindow), grpc.StaticConnWindowSize(flowWindow), grpc.ReadBufferSize(serverBuffer),
			grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingAfter, Timeout: pingTimeout}),
			grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingAfter / 2, PermitWithoutStream: true}),
			grpc.WriteBufferSize(serverBuffer), grpc.UnknownServiceHandler(n.serveBulk), grpc.MaxConcurrentStreams(mostStreams),
			grpc.StreamInterceptor(n.accept), grpc.UnaryInterceptor(refuseUnary), grpc.WaitForHandlers(true),
		),
		remote.WithDialOptions(append(dialOptions(security), grpc.WithStreamInterceptor(n.dial))...),
	}
}

func dialOptions(security credentials.TransportCredentials) []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithTransportCredentials(security), grpc.WithWriteBufferSize(ioBuffer), grpc.WithNoProxy(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: pingTimeout}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: dialTimeout}),
	}
}

// Close stops listening and cuts every link, so close the connected devices first. It blocks until the node's goroutines
// have ended, or gives ctx's error. Close can be called again. A nil ctx, or a Node that Start did not make, is core.ErrInvalid.
func (n *Node) Close(ctx context.Context) error {
	if n == nil || n.system == nil || ctx == nil {
		return fmt.Errorf("%w: Close needs a node from Start, and a context", core.ErrInvalid)
	}
	n.once.Do(func() { go n.shutDown() })
	select {
	case <-n.closed:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("allot: the node at %s is still closing: %w", n.system.Address(), ctx.Err())
	}
}

// shutDown stops remoting, and waits until its goroutines have ended. It avoids remoting's graceful shutdown, which races with
// remoting's own streams and can panic. Remoting's actors therefore stay, but they are idle and hold no goroutine.
func (n *Node) shutDown() {
	const poll, quietPolls = 5 * time.Millisecond, 4
	defer close(n.closed)
	n.close()
	n.remote.Shutdown(false)
	// The end of a link makes actors send a little more, and each such send opens a stream that fails. So wait until
	// several polls in a row have found no stream open.
	for quiet := 0; quiet < quietPolls; quiet++ {
		if time.Sleep(poll); n.streams.Load() > 0 {
			quiet = -1
		}
	}
	// To log a dead letter, Proto.Actor starts a goroutine that lives for the log's throttling interval. Wait out the last one.
	n.system.EventStream.Unsubscribe(n.deadLetters)
	if last := n.lastDeadLetter.Load(); last != nil {
		time.Sleep(min(time.Until(last.Add(n.system.Config.DeadLetterThrottleInterval)), time.Second))
	}
}
