package node

// This file works out where a node listens, and which address it gives its peers.

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/allot/allot/core"
)

type endpoint struct {
	host string // an IPv6 address is in brackets, because remoting joins host and port with a bare colon
	ip   netip.Addr
	port int
}

// parseEndpoint reads the host:port in a field of Config.
func parseEndpoint(field, address string) (endpoint, error) {
	host, portText, err := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err := cmp.Or(err, portErr); err != nil {
		return endpoint{}, fmt.Errorf("%w: the %s %q is not host:port: %w", core.ErrInvalid, field, address, err)
	}
	ip, _ := netip.ParseAddr(host) // zero for a name
	if strings.Contains(host, ":") {
		host = "[" + host + "]"
	}
	return endpoint{host, ip, int(port)}, nil
}

func (e endpoint) String() string { return e.host + ":" + strconv.Itoa(e.port) }

func (e endpoint) isLoopback() bool { return e.ip.IsLoopback() || e.host == "localhost" }

// parseAdvertised gives the zero endpoint for an empty address.
func parseAdvertised(address string) (endpoint, error) {
	if address == "" {
		return endpoint{}, nil
	}
	e, err := parseEndpoint("Advertise", address)
	if err == nil && (e.host == "" || e.ip.IsUnspecified() || strings.ContainsAny(e.host, "/ \t\r\n")) {
		err = fmt.Errorf("%w: the Advertise %q names no host that a peer could dial", core.ErrInvalid, address)
	}
	return e, err
}

// freePort finds a port on which nothing listens now.
func freePort(at endpoint) (int, error) {
	listener, err := net.Listen("tcp", at.String())
	if err != nil {
		return 0, err
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}
