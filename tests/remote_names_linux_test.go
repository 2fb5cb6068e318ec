package tests

import (
	"bufio"
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"fmt"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
)

// The test here runs itself twice more: as a server, which in turn starts a client. Where it can, it gives each a network
// namespace, joins the two by a veth pair, and names them in a hosts file of their own. Elsewhere both are localhost.

var partitionFlag = flag.Duration("partition", 0, "in TestNodesDialledByNameRotateCertificatesUnderLoad, also drop all packets for this long")

const (
	sideVariable, namespacesVariable = "ALLOT_TEST_SIDE", "ALLOT_TEST_NAMESPACES"
	serverName, clientName           = "server.allot.test", "client.allot.test"
	serverIP, clientIP               = "192.0.2.1", "192.0.2.2"
	serverMAC, clientMAC, nobodysMAC = "02:00:00:00:00:01", "02:00:00:00:00:02", "02:00:00:00:00:03"
)

func TestNodesDialledByNameRotateCertificatesUnderLoad(t *testing.T) {
	namespaces := os.Getenv(namespacesVariable) == "true"
	switch os.Getenv(sideVariable) {
	case "server":
		serveByName(t, namespaces)
	case "client":
		loadByName(t, namespaces)
	default:
		t.Parallel()
		trial := exec.Command("sh", "-c", "ip link add name one type veth peer name two && mount --bind /etc/hosts /etc/hosts")
		trial.SysProcAttr = newNamespaces()
		err := trial.Run()
		server := sideCommand(t, "server", err == nil)
		if err == nil {
			server.SysProcAttr = newNamespaces()
		} else {
			t.Logf("both nodes are on localhost, since network namespaces cannot be made: %v", err)
		}
		out, err := server.CombinedOutput()
		require.NoError(t, err, "%s", out)
		t.Logf("%s", out)
	}
}

// newNamespaces needs no root. Mounts in a new user namespace do not reach the one outside.
func newNamespaces() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
}

func sideCommand(t *testing.T, side string, namespaces bool) *exec.Cmd {
	cmd := platform.Command(os.Args[0], "-test.timeout=80s", "-test.run=^"+t.Name()+"$", "-partition="+partitionFlag.String())
	cmd.Env = append(os.Environ(), sideVariable+"="+side, namespacesVariable+"="+strconv.FormatBool(namespaces), "GORACE=atexit_sleep_ms=0")
	return cmd
}

func runIP(t *testing.T, format string, args ...any) {
	out, err := exec.Command("ip", strings.Fields(fmt.Sprintf(format, args...))...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// bringUp sets up this namespace's end of the veth pair.
func bringUp(t *testing.T, end, ip string) {
	runIP(t, "link set dev lo up")
	runIP(t, "address add %s/24 dev %s", ip, end)
	runIP(t, "link set dev %s up", end)
}

// A rotation is a node's certificate, which an authority that both processes derive from one seed signs anew on request.
type rotation struct {
	name    string
	serial  int64
	current atomic.Pointer[tls.Certificate]
	seen    atomic.Int64 // the serial of the last certificate that a peer showed
}

func seededAuthority(t *testing.T) (*x509.Certificate, ed25519.PrivateKey) {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName = "the test's authority"
	return Must(x509.ParseCertificate(Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)).In(t))).In(t), key
}

func (r *rotation) rotate(t *testing.T) {
	r.serial++
	authority, authorityKey := seededAuthority(t)
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(r.serial), NotAfter: authority.NotAfter, DNSNames: []string{r.name}}
	signed := Must(x509.CreateCertificate(rand.Reader, template, authority, public, authorityKey)).In(t)
	r.current.Store(&tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: private})
}

// startRotating starts a node on 0.0.0.0, whose certificate is valid for its name and for no IP address. That certificate comes
// from a callback, and the config has none of its own.
func startRotating(t *testing.T, name string, namespaces bool) (*actor.ActorSystem, *rotation) {
	r := &rotation{name: "localhost"}
	if namespaces {
		r.name = name
	}
	r.rotate(t)
	authority, _ := seededAuthority(t)
	trusted := x509.NewCertPool()
	trusted.AddCert(authority)
	return startNode(t, node.Config{Address: "0.0.0.0:0", Advertise: r.name + ":0", TLS: &tls.Config{
		RootCAs: trusted, ClientCAs: trusted, ClientAuth: tls.RequireAndVerifyClientCert,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return r.current.Load(), nil },
		VerifyConnection: func(state tls.ConnectionState) error {
			r.seen.Store(state.PeerCertificates[0].SerialNumber.Int64())
			return nil
		},
	}}), r
}

// serveByName does what each line from the client asks, and answers with a line.
func serveByName(t *testing.T, namespaces bool) {
	client := sideCommand(t, "client", namespaces)
	client.Stderr, client.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if namespaces {
		hosts := filepath.Join(t.TempDir(), "hosts")
		require.NoError(t, os.WriteFile(hosts, fmt.Appendln(nil, serverIP, serverName, "\n"+clientIP, clientName), 0o600))
		require.NoError(t, syscall.Mount(hosts, "/etc/hosts", "", syscall.MS_BIND, ""))
		client.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
	}
	answers, requests := Must(client.StdinPipe()).In(t), bufio.NewScanner(Must(client.StdoutPipe()).In(t))
	require.NoError(t, client.Start())
	if namespaces {
		runIP(t, "link add name server address %s type veth peer name client address %s netns %d", serverMAC, clientMAC, client.Process.Pid)
		bringUp(t, "server", serverIP)
	}
	system, certificate := startRotating(t, serverName, namespaces)
	dev := serveDevice(t, system, devices.Host(), actors.WithName(servedName))
	Must(fmt.Fprintln(answers, system.Address())).In(t)
	for requests.Scan() {
		switch verb, mac, _ := strings.Cut(requests.Text(), " "); verb {
		case "rotate":
			certificate.rotate(t)
		case "send-to":
			runIP(t, "neighbour replace %s lladdr %s dev server", clientIP, mac)
		default:
			fmt.Println(requests.Text())
			continue
		}
		Must(fmt.Fprintln(answers, "done")).In(t)
	}
	require.NoError(t, client.Wait())
	require.Zero(t, Stats(t, dev).Buffers)
}

func loadByName(t *testing.T, namespaces bool) {
	const writers, rotations = 4, 5
	answers := bufio.NewScanner(os.Stdin)
	require.True(t, answers.Scan())
	pid := actor.NewPID(answers.Text(), servedName)
	askServer := func(request string) {
		fmt.Println(request)
		require.True(t, answers.Scan())
	}
	if namespaces {
		bringUp(t, "client", clientIP)
	}
	system, certificate := startRotating(t, clientName, namespaces)

	// The writers go on through every rotation, with messages and with bulk transfers.
	var rounds [writers]atomic.Int64
	var stop atomic.Bool
	var writing sync.WaitGroup
	near := connect(t, system, pid)
	for i := range writers {
		b := Alloc(t, near, []int{KiB, 300 * KiB}[i%2])
		writing.Go(func() {
			for !stop.Load() {
				want := bytes.Repeat([]byte{byte(rounds[i].Add(1))}, b.Size())
				Write(t, b, want)
				if !bytes.Equal(want, Contents(t, b)) {
					t.Error("other bytes came back")
				}
			}
		})
	}
	defer writing.Wait()
	defer stop.Store(true)
	awaitProgress := func() {
		for i := range rounds {
			before := rounds[i].Load()
			Eventually(t, "a writer finishes a round", func() bool { return rounds[i].Load() > before+1 })
		}
	}

	for range rotations {
		awaitProgress()
		askServer("rotate")
		certificate.rotate(t)
		fresh := connect(t, system, pid)
		Write(t, Alloc(t, fresh, MiB), Pattern(1, MiB))
		require.Equal(t, certificate.serial, certificate.seen.Load(), "the server must show its new certificate")
		require.NoError(t, fresh.Close(Background))
	}
	if namespaces && *partitionFlag > 0 {
		sendTo := func(server, client string) {
			runIP(t, "neighbour replace %s lladdr %s dev client", serverIP, server)
			askServer("send-to " + client)
		}
		sendTo(nobodysMAC, nobodysMAC)
		time.Sleep(*partitionFlag)
		sendTo(serverMAC, clientMAC)
	}
	awaitProgress()
	fmt.Printf("%s dialled %s through %d rotations and a partition of %v\n", system.Address(), pid.Address, rotations, *partitionFlag)
}
