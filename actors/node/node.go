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
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/eventstream"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"

	"github.com/allot/allot/core"
	"github.com/allot/allot/internal/wire"
)

// Config describes a Node.
type Config struct {
	_ struct{}
	// Address is the host:port to listen on; port 0 picks one, which the system's Address then gives. Empty means
	// 127.0.0.1:0.
	Address string
	// Advertise is the host:port that peers dial, and becomes the system's Address. The host may be a DNS name, and port 0 means the
	// one that the node listens on. Empty means the address that the node listens on, so set it if that is 0.0.0.0.
	Advertise string
	// Lease is how long this node's devices keep the memory of a client that has fallen silent. A shorter partition loses
	// nothing. It is from 100 ms to 24 h, and 0 means 10 s.
	Lease time.Duration
	// TLS is for both listening and dialling. It is mutual if it has a certificate, requires one of each client, and verifies its
	// peers: by tls.RequireAndVerifyClientCert and ClientCAs, or by a callback. Certificates may come from any of its callbacks.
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
	// connection's lease runs out. pingAfter is the shortest interval that gRPC allows.
	pingAfter, leastPingTimeout, dialTimeout = 10 * time.Second, time.Minute, 5 * time.Second
	shortestLease, longestLease              = 100 * time.Millisecond, 24 * time.Hour
)

// Node is an actor system's place on the network.
type Node struct {
	system   *actor.ActorSystem
	remote   *remote.Remote
	lease    time.Duration
	security credentials.TransportCredentials
	greeted  sync.Map        // of remoting's open connections: *outgoing by address
	closing  context.Context // ends when the shutdown begins
	close    context.CancelFunc
	once     sync.Once
	closed   chan struct{} // closes when the shutdown has finished

	room room // for the frames of all transfers that this node serves

	// shutDown waits on these for the last goroutines to end.
	streams        atomic.Int64 // the open gRPC streams, in either direction
	deadLetters    *eventstream.Subscription
	lastDeadLetter atomic.Pointer[time.Time]
}

// Start listens, and gives the system its address, so call it before spawning actors. The caller must Close the node, and
// a system can have only one in its life. It gives an error for a busy port, and core.ErrInvalid for a bad
// Config. As a side effect, Proto.Actor silences gRPC's global logger.
func Start(system *actor.ActorSystem, cfg Config) (*Node, error) {
	if system == nil || system.ProcessRegistry == nil {
		return nil, fmt.Errorf("%w: the actor system is nil or zero", core.ErrInvalid)
	}
	if len(system.ProcessRegistry.RemoteHandlers) > 0 {
		return nil, fmt.Errorf("%w: the actor system has been a node before, at %s", core.ErrInvalid, system.Address())
	}
	at, err := parseEndpoint("address", cmp.Or(cfg.Address, "127.0.0.1:0"))
	advertised, advertiseErr := parseAdvertised(cfg.Advertise)
	if err := cmp.Or(err, advertiseErr); err != nil {
		return nil, err
	}
	mustBeMutual := !at.isLoopback() && !cfg.Insecure
	if mustBeMutual && !isMutual(cfg.TLS) {
		return nil, fmt.Errorf("%w: %q is not loopback, and any peer could use every actor; configure mutual TLS "+
			"(a certificate, ClientCAs and RequireAndVerifyClientCert), or set Insecure", core.ErrInvalid, cfg.Address)
	}
	lease := cmp.Or(cfg.Lease, wire.DefaultLease)
	if lease < shortestLease || lease > longestLease {
		return nil, fmt.Errorf("%w: the Lease is %v, and must be from %v to %v", core.ErrInvalid, lease, shortestLease, longestLease)
	}

	n := &Node{system: system, lease: lease, security: credentialsOf(cfg.TLS, mustBeMutual), closed: make(chan struct{})}
	n.closing, n.close = context.WithCancel(context.Background())
	accepting := newProbe(n.security)
	listening, err := n.listen(at, advertised, accepting)
	if err != nil {
		return nil, fmt.Errorf("allot: cannot start a node on %v: %w", at, err)
	}
	// The probe holds every peer back until await, so none finds the system without its Network.
	system.Extensions.Register(&wire.Network{Lease: lease, Meet: n.meet, Ask: n.ask, Dial: n.dialBulk})
	accepting.await(listening)
	n.deadLetters = system.EventStream.Subscribe(func(event any) {
		if _, dead := event.(*actor.DeadLetterEvent); dead {
			n.lastDeadLetter.Store(new(time.Now()))
		}
	})
	return n, nil
}

// listen starts remoting, and gives the address that it listens on.
func (n *Node) listen(at, advertised endpoint, accepting *probe) (address string, err error) {
	if advertised.host == "" {
		err = n.startRemoting(at, "", accepting)
		return n.system.Address(), err
	}
	// Remoting needs the advertised port before it listens, and does not tell which port it has picked. So pick one here, and
	// pick again if another program takes it first.
	const attempts = 3
	for range attempts {
		chosen := at
		if chosen.port, err = freePort(at); err != nil {
			return "", err
		}
		public := advertised
		public.port = cmp.Or(advertised.port, chosen.port)
		if err = n.startRemoting(chosen, public.String(), accepting); err == nil {
			return chosen.String(), nil
		}
	}
	return "", err
}

func (n *Node) startRemoting(at endpoint, advertised string, accepting *probe) (err error) {
	defer func() {
		if recovered := recover(); recovered != nil { // remoting panics if it cannot listen
			err = fmt.Errorf("%v", recovered)
		}
	}()
	config := remote.Configure(at.host, at.port, n.options(accepting)...)
	config.MaxRetryCount, config.AdvertisedHost = 1, advertised
	n.remote = remote.NewRemote(n.system, config)
	n.remote.Start()
	return nil
}

// pingTimeout is also TCP's timeout, in gRPC. It must outlast a partition as long as the lease, and TCP's recovery from that,
// which can take as long again.
func (n *Node) pingTimeout() time.Duration { return max(leastPingTimeout, 3*n.lease) }

func (n *Node) options(accepting *probe) []remote.ConfigOption {
	return []remote.ConfigOption{
		remote.WithEndpointWriterBatchSize(batchSize),
		remote.WithEndpointWriterQueueSize(queueSize),
		remote.WithServerOptions(
			grpc.Creds(accepting), grpc.MaxRecvMsgSize(maxMessage), grpc.ConnectionTimeout(dialTimeout),
			grpc.StaticStreamWindowSize(flowWindow), grpc.StaticConnWindowSize(flowWindow), grpc.ReadBufferSize(serverBuffer),
			grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingAfter, Timeout: n.pingTimeout()}),
			grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingAfter / 2, PermitWithoutStream: true}),
			grpc.WriteBufferSize(serverBuffer), grpc.UnknownServiceHandler(n.serve), grpc.MaxConcurrentStreams(mostStreams),
			grpc.StreamInterceptor(n.accept), grpc.UnaryInterceptor(refuseUnary), grpc.WaitForHandlers(true),
		),
		remote.WithDialOptions(append(n.dialOptions(), grpc.WithStreamInterceptor(n.dial))...),
	}
}

func (n *Node) dialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithTransportCredentials(n.security), grpc.WithWriteBufferSize(ioBuffer), grpc.WithNoProxy(),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: pingAfter, Timeout: n.pingTimeout()}),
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
