package tests

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"strconv"
	"testing"
	"unsafe"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
)

// changeInPlace is a sidecar. It finds the handle of a buffer on its input, and inverts the bytes.
func changeInPlace(t *testing.T, address string) {
	near := connect(t, startNode(t, node.Config{}), actor.NewPID(address, servedName), actors.WithMapping())
	var text string
	Must(fmt.Scanln(&text)).In(t)
	handle := new(messages.Handle)
	require.NoError(t, proto.Unmarshal(Must(hex.DecodeString(text)).In(t), handle))
	invert(Must(Must(near.Buffer(handle)).In(t).Bytes()).In(t))
	fmt.Println("changed")

	large := Alloc(t, near, GiB)
	before := ResidentBytes(t)
	all := Must(large.Bytes()).In(t)
	all[len(all)-1] = 1
	require.Less(t, ResidentBytes(t)-before, 64*MiB, "the bytes were copied")
	fmt.Println(len(all))
}

func invert(p []byte) []byte {
	words := unsafe.Slice((*uint64)(unsafe.Pointer(&p[0])), len(p)/8)
	for i := range words {
		words[i] = ^words[i]
	}
	return p
}

func TestAnotherProcessChangesABufferInPlace(t *testing.T) {
	if ranApart(t) {
		return
	}
	system := startNode(t, node.Config{})
	dev := serveDevice(t, system, OnFile.Open(t), actors.WithName(servedName))
	b := Alloc(t, dev, 64*MiB)
	Write(t, b, Pattern(1, 64*MiB))

	sidecar := startChild(t, "mapper", system.Address())
	Must(fmt.Fprintf(sidecar.input, "%x\n", Must(proto.Marshal(b.Handle())).In(t))).In(t)
	require.Equal(t, "changed", sidecar.line())
	require.True(t, bytes.Equal(invert(Pattern(1, 64*MiB)), Must(b.Bytes()).In(t)))
	Free(t, b)

	require.Equal(t, strconv.Itoa(GiB), sidecar.line())
	require.EqualValues(t, GiB, Stats(t, dev).Allocated)
	sidecar.kill()
	Eventually(t, "the server is back at 0", func() bool { return Stats(t, dev).Allocated == 0 })
}

// BenchmarkMappedBytes has both ends on loopback. Stats is a bare round trip.
func BenchmarkMappedBytes(b *testing.B) {
	server, client := startNode(b, node.Config{}), startNode(b, node.Config{})
	near := connect(b, client, serveDevice(b, server, OnFile.Open(b)).PID(), actors.WithMapping())
	large := Alloc(b, near, GiB)
	b.Run("Bytes", func(b *testing.B) {
		for b.Loop() {
			Must(large.Bytes()).In(b)
		}
	})
	b.Run("Stats", func(b *testing.B) {
		for b.Loop() {
			Stats(b, near)
		}
	})
}
