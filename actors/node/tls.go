package node

// This file decides whether a tls.Config is mutual, and makes one config serve both for listening and for dialling.

import (
	"cmp"
	"crypto/tls"
	"errors"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

var errNotMutual = errors.New("allot: the config from GetConfigForClient does not require and verify the client's certificate")

// isMutual reports whether a node shows a certificate and verifies its peer's, in both directions. What GetConfigForClient gives
// is known only in a handshake, so credentialsOf checks it there.
func isMutual(c *tls.Config) bool {
	if c == nil {
		return false
	}
	verifiesServers := !c.InsecureSkipVerify || verifiesByCallback(c)
	hasCertificate := len(c.Certificates) > 0 || c.GetCertificate != nil || c.GetClientCertificate != nil
	return verifiesServers && (c.GetConfigForClient != nil || hasCertificate && verifiesClients(c))
}

func verifiesClients(c *tls.Config) bool {
	switch c.ClientAuth {
	case tls.RequireAndVerifyClientCert:
		return c.ClientCAs != nil || verifiesByCallback(c) // with neither, any public authority would do
	case tls.RequireAnyClientCert:
		return verifiesByCallback(c)
	default:
		return false
	}
}

// verifiesByCallback reports whether a config checks its peers by itself, which is how the trusted authorities can rotate.
func verifiesByCallback(c *tls.Config) bool {
	return c.VerifyConnection != nil || c.VerifyPeerCertificate != nil
}

// credentialsOf gives gRPC's form of a config, which may be nil. Package tls calls some callbacks only for a server and others only
// for a client. A node is both, so the side that has no certificate gets the other side's.
func credentialsOf(given *tls.Config, mustBeMutual bool) credentials.TransportCredentials {
	if given == nil {
		return insecure.NewCredentials()
	}
	c := given.Clone()
	if len(given.Certificates) == 0 && given.GetClientCertificate == nil {
		c.GetClientCertificate = func(asked *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			hello := &tls.ClientHelloInfo{SignatureSchemes: asked.SignatureSchemes, SupportedVersions: []uint16{asked.Version}}
			certificate, err := serverCertificate(given, hello)
			return cmp.Or(certificate, new(tls.Certificate)), err
		}
	}
	if len(given.Certificates) == 0 && given.GetCertificate == nil && given.GetClientCertificate != nil {
		c.GetCertificate = func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			return given.GetClientCertificate(&tls.CertificateRequestInfo{SignatureSchemes: hello.SignatureSchemes, Version: tls.VersionTLS13})
		}
	}
	if mustBeMutual && given.GetConfigForClient != nil {
		c.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := given.GetConfigForClient(hello)
			if err == nil && !verifiesClients(cmp.Or(chosen, given)) {
				return nil, errNotMutual
			}
			return chosen, err
		}
	}
	return credentials.NewTLS(c)
}

// serverCertificate gives the certificate that a server with this config would show, or nil.
func serverCertificate(c *tls.Config, hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	if c.GetConfigForClient != nil {
		chosen, err := c.GetConfigForClient(hello)
		if err != nil {
			return nil, err
		}
		c = cmp.Or(chosen, c)
	}
	switch {
	case c.GetCertificate != nil:
		return c.GetCertificate(hello)
	case len(c.Certificates) > 0:
		return &c.Certificates[0], nil
	}
	return nil, nil
}
