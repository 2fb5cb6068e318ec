package clients

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	"github.com/allot/allot/internal/testdata/platform"
	. "github.com/allot/allot/internal/testdata/testkit"
)

var soak = flag.Duration("soak", 0, "run for this long, and also pause clients for longer than their lease")

const (
	servedName      = "served"
	piece, pieces   = 64 * KiB, 24
	serversMark     = 0xFF
	shortRounds     = 24
	beyondTheLease  = 12 * time.Second
	roundsPerLapses = 300
)

type client struct {
	*exec.Cmd
	address netip.AddrPort
	checks  atomic.Int64
	heard   chan struct{} // closes at the end of its output
}

func startClient(t *testing.T, server string, mapped bool, mark byte) *client {
	c := &client{Cmd: platform.Command(os.Args[0], "-test.run", "^TestClientProcess$"), heard: make(chan struct{})}
	c.Env, c.Stderr = append(os.Environ(), fmt.Sprintf("%s=%s %t %d", clientVariable, server, mapped, mark)), os.Stderr
	Must(c.StdinPipe()).In(t)
	lines := bufio.NewScanner(Must(c.StdoutPipe()).In(t))
	require.NoError(t, c.Start())
	require.True(t, lines.Scan())
	c.address = netip.MustParseAddrPort(lines.Text())
	go func() {
		defer close(c.heard)
		for lines.Scan() {
			if lines.Text() != "ok" {
				t.Error(lines.Text())
			}
			c.checks.Add(1)
		}
	}()
	t.Cleanup(c.kill)
	return c
}

func (c *client) kill() {
	_ = c.Process.Kill() // it may have ended already
	<-c.heard
	_ = c.Wait()
}

// reset aborts this process's TCP connections to the client's node.
func (c *client) reset(t *testing.T) {
	for _, entry := range Must(os.ReadDir("/proc/self/fd")).In(t) {
		// The copy keeps the number from becoming another socket's meanwhile.
		fd, err := unix.FcntlInt(uintptr(Must(strconv.Atoi(entry.Name())).In(t)), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			continue
		}
		peer, _ := unix.Getpeername(fd)
		if peer, ok := peer.(*unix.SockaddrInet4); ok && netip.AddrPortFrom(netip.AddrFrom4(peer.Addr), uint16(peer.Port)) == c.address {
			nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC} // to connect a socket there sends a reset
			_, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere))
			require.Zero(t, errno)
		}
		require.NoError(t, unix.Close(fd))
	}
}

// takeAll has the server mark all the memory that it can get. The function that it gives checks the marks, and frees it.
func takeAll(t *testing.T, dev *actors.Device) (checkAndFree func()) {
	var held []actors.Buffer
	for b, err := dev.TryAlloc(piece); err == nil; b, err = dev.TryAlloc(piece) {
		Write(t, b, bytes.Repeat([]byte{serversMark}, piece))
		held = append(held, b)
	}
	return func() {
		var changed int
		for _, b := range held {
			changed += piece - bytes.Count(Contents(t, b), []byte{serversMark})
		}
		Free(t, held...)
		require.Zero(t, changed, "a client has changed the server's bytes")
	}
}

func isKept(t *testing.T, dev *actors.Device, c *client) bool {
	for _, leak := range Must(dev.Live(Background)).In(t) {
		if strings.Contains(leak.PinnedBy, fmt.Sprintf("process %d at %v", c.Process.Pid, c.address)) {
			return true
		}
	}
	return false
}

func TestNoByteIsLentTwiceAndAllComeBack(t *testing.T) {
	system := QuietSystem()
	n := Must(node.Start(system, node.Config{})).In(t)
	t.Cleanup(func() { require.NoError(t, n.Close(Background)) })
	dev := Must(actors.SpawnDevice(system, OnFile.Open(t), actors.WithName(servedName), actors.WithLimit(pieces*piece))).In(t)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(Background, Patience)
		defer cancel()
		require.NoError(t, dev.Close(ctx))
	})
	var clients [4]*client
	start := func(i int) { clients[i] = startClient(t, system.Address(), i > 0, byte(1+i)) } // the first is not mapped
	for i := range clients {
		start(i)
	}

	done := map[string]int{}
	for round, began := 0, time.Now(); !t.Failed() && (round < shortRounds || time.Since(began) < *soak); round++ {
		i := rand.N(len(clients))
		c := clients[i]
		before := c.checks.Load()
		Eventually(t, "the client holds a buffer", func() bool { return c.checks.Load() > before })

		pauses, resets, kills := rand.N(4) > 0, rand.N(3) > 0, rand.N(5) == 0
		wait := 10*time.Millisecond + rand.N(20*time.Millisecond)
		if round%roundsPerLapses == shortRounds {
			pauses, resets, wait = true, false, beyondTheLease
			done["lapses"]++
		}
		if pauses {
			require.NoError(t, c.Process.Signal(syscall.SIGSTOP))
			done["pauses"]++
		}
		if resets {
			c.reset(t)
			done["resets"]++
		}
		time.Sleep(wait)
		if isKept(t, dev, c) {
			done["times that memory was kept"]++
		}
		checkAndFree := takeAll(t, dev)
		if kills {
			c.kill()
			start(i)
			done["kills"]++
		} else {
			require.NoError(t, c.Process.Signal(syscall.SIGCONT))
			time.Sleep(10 * time.Millisecond)
		}
		checkAndFree()
	}

	for _, c := range clients {
		c.kill()
	}
	AwaitEmpty(t, dev)
	t.Log(done)
}
