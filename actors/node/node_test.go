package node

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/core"
)

func TestZeroValuesAndNilArgumentsAreInvalid(t *testing.T) {
	for _, system := range []*actor.ActorSystem{nil, {}} {
		_, err := Start(system, Config{})
		require.ErrorIs(t, err, core.ErrInvalid)
	}
	for _, n := range []*Node{nil, {}} {
		require.ErrorIs(t, n.Close(t.Context()), core.ErrInvalid)
	}
	n, err := Start(actor.NewActorSystem(), Config{})
	require.NoError(t, err)
	var noContext context.Context
	require.ErrorIs(t, n.Close(noContext), core.ErrInvalid)
	require.NoError(t, n.Close(t.Context()))
}

func TestABadAdvertiseOrLeaseIsInvalid(t *testing.T) {
	for _, advertise := range []string{"name", ":1", "0.0.0.0:1", "[::]:1", "name:65536", "a b:1", "http://name:1"} {
		_, err := Start(actor.NewActorSystem(), Config{Advertise: advertise})
		require.ErrorIs(t, err, core.ErrInvalid, advertise)
		require.ErrorContains(t, err, "Advertise")
	}
	for _, lease := range []time.Duration{-time.Second, 10, 25 * time.Hour} {
		_, err := Start(actor.NewActorSystem(), Config{Lease: lease})
		require.ErrorIs(t, err, core.ErrInvalid)
		require.ErrorContains(t, err, "Lease")
	}
}

func TestAConfigThatLetsAnyPeerInIsNotMutual(t *testing.T) {
	some, verify := []tls.Certificate{{}}, func(tls.ConnectionState) error { return nil }
	for i, c := range []*tls.Config{
		{Certificates: some, ClientAuth: tls.RequireAnyClientCert, ClientCAs: x509.NewCertPool()},
		{Certificates: some, ClientAuth: tls.RequireAndVerifyClientCert},
		{Certificates: some, ClientAuth: tls.VerifyClientCertIfGiven, VerifyConnection: verify},
		{ClientAuth: tls.RequireAnyClientCert, VerifyConnection: verify},
		{InsecureSkipVerify: true, GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return nil, nil }},
	} {
		require.False(t, isMutual(c), "config %d", i)
	}
}
