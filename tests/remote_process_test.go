package tests

import (
	"bufio"
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

// These tests run this test binary again, as a server or a client on loopback.

const roleVariable, servedName = "ALLOT_TEST_ROLE", "served"

type child struct {
	*exec.Cmd
	t     testing.TB
	input io.WriteCloser
	lines *bufio.Scanner
}

func startChild(t testing.TB, role, address string) *child {
	c := &child{Cmd: platform.Command(os.Args[0], "-test.run", "^TestChildProcess$"), t: t}
	c.Env, c.Stderr = append(os.Environ(), roleVariable+"="+role+" "+address), os.Stderr
	c.input, c.lines = Must(c.StdinPipe()).In(t), bufio.NewScanner(Must(c.StdoutPipe()).In(t))
	require.NoError(t, c.Start())
	t.Cleanup(c.kill)
	return c
}

func (c *child) line() string {
	require.True(c.t, c.lines.Scan(), "the child has ended")
	return c.lines.Text()
}

func (c *child) kill() {
	_ = c.Process.Kill() // it may have ended already
	_ = c.Wait()
}

// finish lets the child close everything, and pass its own leak check.
func (c *child) finish() {
	require.NoError(c.t, c.input.Close())
	require.Equal(c.t, "PASS", c.line())
	require.NoError(c.t, c.Wait())
}

func TestChildProcess(t *testing.T) {
	role, address, isChild := strings.Cut(os.Getenv(roleVariable), " ")
	if !isChild {
		t.Skip("other tests run this in a process of its own")
	}
	switch role {
	case "server":
		system := startNode(t, node.Config{Address: address})
		serveDevice(t, system, devices.Host(), actors.WithName(servedName))
		fmt.Println(system.Address())
	case "hoarder":
		dev := connect(t, startNode(t, node.Config{}), actor.NewPID(address, servedName), actors.WithTimeout(2*time.Second))
		Alloc(t, dev, MiB)
		Alloc(t, dev, MiB, actors.OwnedBy(NewProbe(dev.System()).Pid))
		waiter := dev.AllocFuture(Background, 4*MiB)
		AwaitWaiters(t, dev, 1)
		fmt.Println("holding")
		fmt.Println(ErrorOf(waiter.Result()))
	case "round-trip":
		roundTripGigabyte(t, address)
	case "mapper":
		changeInPlace(t, address)
	}
	Must(io.Copy(io.Discard, os.Stdin)).In(t)
}

func peakResident(t *testing.T, pid int) int {
	if runtime.GOOS != "linux" {
		t.Skip("resident memory is read from Linux's /proc")
	}
	status := Must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))).In(t)
	return KiB * Must(strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s+(\d+)`).FindSubmatch(status)[1]))).In(t)
}

func roundTripGigabyte(t *testing.T, address string) {
	near := connect(t, startNode(t, node.Config{}), actor.NewPID(address, servedName))
	here, there := Alloc(t, PlainDevice(t, devices.Host()), GiB), Alloc(t, near, GiB)
	words := Must(actors.View[uint64](here)).In(t)
	for i := range words {
		words[i] = uint64(i) * 0x9e3779b97f4a7c15
	}
	require.NoError(t, actors.Copy(Background, there, here))
	clear(words)
	require.NoError(t, actors.Copy(Background, here, there))
	for i, word := range words {
		if word != uint64(i)*0x9e3779b97f4a7c15 {
			t.Fatalf("word %d differs", i)
		}
	}
	Free(t, here, there)
	fmt.Println("exact")
}

func TestGigabyteRoundTripIsExactInBoundedMemory(t *testing.T) {
	if RaceDetector() {
		t.Skip("the race detector multiplies resident memory")
	}
	server := startChild(t, "server", "")
	client := startChild(t, "round-trip", server.line())
	require.Equal(t, "exact", client.line())
	for _, c := range []*child{client, server} {
		beyond := peakResident(t, c.Process.Pid) - GiB
		t.Logf("the whole process had %d MiB beyond the buffer", beyond/MiB)
		require.Less(t, beyond, 128*MiB)
		c.finish()
	}
}

// startProxy forwards to a port on loopback, until the function that it returns makes it swallow everything.
func startProxy(t *testing.T, target string) (address string, goSilent func()) {
	listener := Must(net.Listen("tcp", "127.0.0.1:0")).In(t)
	var silent atomic.Bool
	var running sync.WaitGroup
	pump := func(to, from net.Conn) {
		defer context.AfterFunc(t.Context(), func() { _ = from.Close() })()
		for p := make([]byte, 64*KiB); ; {
			n, err := from.Read(p)
			if err != nil {
				return
			}
			if !silent.Load() {
				_, _ = to.Write(p[:n]) // the other pump sees any failure
			}
		}
	}
	running.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			if server, err := net.Dial("tcp", target); err == nil {
				running.Go(func() { pump(server, client) })
				running.Go(func() { pump(client, server) })
			}
		}
	})
	t.Cleanup(func() {
		require.NoError(t, listener.Close())
		running.Wait()
	})
	return listener.Addr().String(), func() { silent.Store(true) }
}

func TestServerFreesWhatALostClientHeld(t *testing.T) {
	if ranApart(t) {
		return
	}
	system := startNode(t, node.Config{Lease: 2 * time.Second})
	dev := serveDevice(t, system, devices.Sim(4*MiB), actors.WithName(servedName))
	for _, how := range []string{"killed", "silent"} {
		address, goSilent := startProxy(t, system.Address())
		client := startChild(t, "hoarder", address)
		require.Equal(t, "holding", client.line())
		require.Equal(t, 2, Stats(t, dev).Buffers)

		start := time.Now()
		if how == "killed" {
			client.kill()
		} else {
			goSilent()
		}
		Eventually(t, "the server is back at 0", func() bool { s := Stats(t, dev); return s.Buffers+s.Waiters == 0 })
		t.Logf("%s: back at 0 after %v", how, time.Since(start))
		if how == "silent" {
			require.Contains(t, client.line(), core.ErrDevice.Error())
			client.finish()
		}
	}
}

func TestClientSurvivesAServerThatIsKilledInACopy(t *testing.T) {
	if ranApart(t) {
		return
	}
	server := startChild(t, "server", "")
	pid, system := actor.NewPID(server.line(), servedName), startNode(t, node.Config{})
	near := connect(t, system, pid)
	old, reading := Alloc(t, near, 64*MiB), NewBarrier("ReadAt")
	src := Alloc(t, PlainDevice(t, &Hooked{Device: devices.Sim(GiB), Before: reading.Hook}), 64*MiB)
	copied := Async(func() error { return actors.Copy(Background, old, src) })
	Receive(t, reading.Reached)
	reading.Open()
	server.kill()
	require.ErrorIs(t, Receive(t, copied), core.ErrDevice)
	require.ErrorIs(t, ErrorOf(near.Alloc(Background, 1)), core.ErrDevice)
	Free(t, src)

	server = startChild(t, "server", pid.Address)
	server.line()
	again := connect(t, system, pid)
	fresh := Alloc(t, again, 64*MiB)
	require.ErrorIs(t, ErrorOf(again.Buffer(old.Handle())), core.ErrFreed)
	require.ErrorIs(t, old.Free(), core.ErrFreed)
	Write(t, fresh, []byte("abc"))
	require.True(t, bytes.HasPrefix(Contents(t, Must(fresh.Slice(0, 9)).In(t)), []byte("abc")))
	require.NoError(t, again.Close(Background))
	server.finish()
}

// An authority is a self-signed certificate that both sides of a link present and trust.
type authority tls.Certificate

func newAuthority(t *testing.T) authority {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	signed := Must(x509.CreateCertificate(rand.Reader, template, template, public, private)).In(t)
	return authority{Certificate: [][]byte{signed}, PrivateKey: private}
}

func (a authority) config(t *testing.T) *tls.Config {
	trusted := x509.NewCertPool()
	trusted.AddCert(Must(x509.ParseCertificate(a.Certificate[0])).In(t))
	return &tls.Config{
		Certificates: []tls.Certificate{tls.Certificate(a)}, RootCAs: trusted, ClientCAs: trusted,
		ClientAuth: tls.RequireAndVerifyClientCert,
	}
}

func TestANodeThatGetsItsCertificateFromAFunctionCanDial(t *testing.T) {
	if ranApart(t) {
		return
	}
	ours := newAuthority(t)
	rotating := ours.config(t)
	certificate := rotating.Certificates[0]
	rotating.Certificates, rotating.GetCertificate = nil, func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &certificate, nil }
	server, client := startNode(t, node.Config{TLS: rotating}), startNode(t, node.Config{TLS: ours.config(t)})
	Free(t, Alloc(t, connect(t, client, serveDevice(t, server, devices.Sim(GiB)).PID()), 1))
}

func TestClientWithoutAValidCertificateGetsNothing(t *testing.T) {
	if ranApart(t) {
		return
	}
	ours := newAuthority(t)
	far := serveDevice(t, startNode(t, node.Config{TLS: ours.config(t)}), devices.Sim(GiB))
	stranger, anonymous := ours.config(t), ours.config(t)
	stranger.Certificates, anonymous.Certificates = []tls.Certificate{tls.Certificate(newAuthority(t))}, nil
	var systems []*actor.ActorSystem
	for _, config := range []*tls.Config{ours.config(t), stranger, anonymous, nil} {
		systems = append(systems, startNode(t, node.Config{TLS: config}))
	}
	for _, system := range systems[1:] {
		NewProbe(system).Send(actor.NewPID(far.PID().Address, far.PID().Id), &messages.Close{})
		require.ErrorIs(t, ErrorOf(actors.Connect(Background, system, far.PID())), core.ErrDevice)
	}
	Free(t, Alloc(t, connect(t, systems[0], far.PID()), 1))
}
