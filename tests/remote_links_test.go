package tests

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// A switchboard is an address on loopback that passes connections on to whichever node is plugged in.
type switchboard struct {
	address string

	mu     sync.Mutex
	target string
	open   []net.Conn
}

func newSwitchboard(t *testing.T) *switchboard {
	listener := Must(net.Listen("tcp", "127.0.0.1:0")).In(t)
	s := &switchboard{address: listener.Addr().String()}
	var running sync.WaitGroup
	running.Go(func() {
		for caller, err := listener.Accept(); err == nil; caller, err = listener.Accept() {
			s.mu.Lock()
			if callee, err := net.Dial("tcp", s.target); err != nil {
				_ = caller.Close()
			} else {
				s.open = append(s.open, caller, callee)
				running.Go(func() { _, _ = io.Copy(callee, caller) })
				running.Go(func() { _, _ = io.Copy(caller, callee) })
			}
			s.mu.Unlock()
		}
	})
	t.Cleanup(func() {
		require.NoError(t, listener.Close())
		s.plug("")
		s.reset()
		running.Wait()
	})
	return s
}

// plug leaves the open connections open, and lets nothing more through them.
func (s *switchboard) plug(target string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.target = target
	for _, conn := range s.open {
		_ = conn.SetDeadline(time.Unix(1, 0))
	}
}

func (s *switchboard) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.open {
		_ = conn.Close()
	}
	s.open = nil
}

func unusedAddress(t *testing.T) string {
	listener := Must(net.Listen("tcp", "127.0.0.1:0")).In(t)
	require.NoError(t, listener.Close())
	return listener.Addr().String()
}

func TestCloseAfterAResetFreesAtOnce(t *testing.T) {
	if ranApart(t) {
		return
	}
	server, client, board := startNode(t, node.Config{Lease: time.Hour}), startNode(t, node.Config{}), newSwitchboard(t)
	far := serveDevice(t, server, devices.Sim(GiB))
	board.plug(server.Address())
	for _, noticed := range []bool{true, false} {
		near := connect(t, client, actor.NewPID(board.address, far.PID().Id))
		Alloc(t, near, 1)
		board.reset()
		if noticed {
			Eventually(t, "the link is lost", func() bool { return ErrorOf(near.Stats(Background)) != nil })
		}
		require.NoError(t, near.Close(Background))
		AwaitEmpty(t, far)
	}
}

func TestANewServerOnASilentOnesAddressIsReached(t *testing.T) {
	if ranApart(t) {
		return
	}
	first, second, client, board := startNode(t, node.Config{}), startNode(t, node.Config{}), startNode(t, node.Config{}), newSwitchboard(t)
	pid := actor.NewPID(board.address, servedName)
	serveDevice(t, first, devices.Sim(GiB), actors.WithName(servedName))
	serveDevice(t, second, devices.Sim(2*GiB), actors.WithName(servedName))
	board.plug(first.Address())
	old := connect(t, client, pid, actors.WithTimeout(time.Hour))
	board.plug(second.Address())
	require.EqualValues(t, 2*GiB, Stats(t, connect(t, client, pid)).Limit)
	require.ErrorIs(t, ErrorOf(old.TryAlloc(1)), core.ErrDevice)
}

func TestANewClientOnASilentOnesAddressIsAnswered(t *testing.T) {
	if ranApart(t) {
		return
	}
	board, firstAt, secondAt := newSwitchboard(t), unusedAddress(t), unusedAddress(t)
	first := startNode(t, node.Config{Address: firstAt, Advertise: board.address})
	second := startNode(t, node.Config{Address: secondAt, Advertise: board.address})
	far := serveDevice(t, startNode(t, node.Config{Lease: time.Hour}), devices.Sim(GiB))
	board.plug(firstAt)
	old := Must(actors.Connect(Background, first, far.PID())).In(t)
	Alloc(t, old, 1)
	board.plug(secondAt)
	Free(t, Alloc(t, connect(t, second, far.PID()), 1))
	AwaitEmpty(t, far)
	require.Error(t, old.Close(Ended()))
}

func TestConnectSaysWhyTheServerCannotDialBack(t *testing.T) {
	if ranApart(t) {
		return
	}
	server, other := startNode(t, node.Config{}), startNode(t, node.Config{})
	mute := Must(net.Listen("tcp", "127.0.0.1:0")).In(t)
	defer mute.Close()
	clients := map[string]*actor.ActorSystem{
		"refused":              startNode(t, node.Config{Advertise: unusedAddress(t)}),
		"another node answers": startNode(t, node.Config{Advertise: other.Address()}),
		"":                     startNode(t, node.Config{Advertise: mute.Addr().String()}),
	}
	far := serveDevice(t, server, devices.Sim(GiB))
	for cause, client := range clients {
		ctx, cancel := context.WithTimeout(Background, 2*time.Second)
		_, err := actors.Connect(ctx, client, far.PID())
		cancel()
		require.ErrorIs(t, err, core.ErrDevice)
		require.ErrorContains(t, err, "cannot dial back to this node at "+client.Address())
		require.ErrorContains(t, err, cause)
		if cause == "" {
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
	}
}

func TestEveryCallbackOfTLSCanMakeItMutual(t *testing.T) {
	if ranApart(t) {
		return
	}
	ours := newAuthority(t)
	static := ours.config(t)
	certificate, trusted := &static.Certificates[0], static.RootCAs
	choosing := func(chosen *tls.Config) *tls.Config {
		return &tls.Config{RootCAs: trusted, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return chosen, nil }}
	}
	asClient := ours.config(t)
	asClient.Certificates, asClient.GetClientCertificate = nil, func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil }
	verifying := &tls.Config{
		Certificates: static.Certificates, ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			return ErrorOf(state.PeerCertificates[0].Verify(x509.VerifyOptions{Roots: trusted}))
		},
	}
	listen := func(c *tls.Config) *actor.ActorSystem {
		return startNode(t, node.Config{Address: "0.0.0.0:0", Advertise: "127.0.0.1:0", TLS: c})
	}
	servers := []*actor.ActorSystem{listen(choosing(static)), listen(asClient), listen(verifying)}
	oneWay := listen(choosing(&tls.Config{Certificates: static.Certificates}))
	strange := ours.config(t)
	strange.Certificates = []tls.Certificate{tls.Certificate(newAuthority(t))}
	client, stranger := startNode(t, node.Config{TLS: static}), startNode(t, node.Config{TLS: strange})

	for _, server := range servers {
		require.True(t, strings.HasPrefix(server.Address(), "127.0.0.1:"))
		far := serveDevice(t, server, devices.Sim(GiB))
		Free(t, Alloc(t, connect(t, client, far.PID()), 1))
		require.ErrorContains(t, ErrorOf(actors.Connect(Background, stranger, far.PID())), "refused our certificate")
	}
	require.ErrorContains(t, ErrorOf(actors.Connect(Background, client, serveDevice(t, oneWay, devices.Sim(GiB)).PID())), "refused our certificate")
}
