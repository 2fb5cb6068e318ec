package tests

import (
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/stretchr/testify/require"

	"github.com/allot/allot/actors/node"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
	. "github.com/allot/allot/internal/testdata/testkit"
	"github.com/allot/allot/messages"
	"github.com/allot/allot/pool"
)

func TestBareMessagesFromAnotherNodeStayInTheirShare(t *testing.T) {
	if ranApart(t) {
		return
	}
	server, client := startNode(t, node.Config{}), startNode(t, node.Config{})
	dev := serveDevice(t, server, devices.Sim(64*MiB))
	alice, bob := Share(t, dev, "alice", 0, 16*MiB), Share(t, dev, "bob", 0, 16*MiB)
	p, to := NewProbe(client), actor.NewPID(server.Address(), "alice")
	own, ownPooled := Alloc(t, alice, KiB), Request(t, SpawnPool(t, alice, pool.Config{Size: KiB, Keep: 1}))
	others, othersPooled := Alloc(t, bob, KiB), Request(t, SpawnPool(t, bob, pool.Config{Size: KiB, Keep: 1}))
	elsewhere := Alloc(t, serveDevice(t, server, devices.Sim(64*MiB)), KiB)
	defer Free(t, own, ownPooled, others, othersPooled, elsewhere)

	for _, src := range []*messages.Handle{own.Handle(), ownPooled.Handle()} {
		Ask[*messages.Done](t, p, to, &messages.Copy{Dst: own.Handle(), Src: src})
	}
	for _, src := range []*messages.Handle{others.Handle(), othersPooled.Handle(), elsewhere.Handle()} {
		Refused(t, p, to, &messages.Copy{Dst: own.Handle(), Src: src}, core.ErrFreed)
	}
	require.NoError(t, alice.SetLimit(Background, 8*MiB))
	Refused(t, p, to, &messages.SetLimit{Bytes: 16 * MiB}, core.ErrTooLarge)
}
