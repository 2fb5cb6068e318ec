package node_test

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	"github.com/allot/allot/devices"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// The server and the client would usually be two programs. Between machines, give Start a configuration with mutual TLS.
func ExampleStart() {
	ctx := context.Background()
	quiet := actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) })

	server := actor.NewActorSystem(quiet)
	serverNode := must(node.Start(server, node.Config{})) // on a free port of the loopback
	defer serverNode.Close(ctx)
	dev := must(actors.SpawnDevice(server, devices.Host(), actors.WithName("memory")))
	defer dev.Close(ctx)

	client := actor.NewActorSystem(quiet)
	clientNode := must(node.Start(client, node.Config{}))
	defer clientNode.Close(ctx)
	remote := must(actors.Connect(ctx, client, actor.NewPID(server.Address(), "memory")))
	defer remote.Close(ctx)

	buffer := must(remote.Alloc(ctx, 100))
	defer buffer.Free()
	fmt.Println(buffer.WriteAt([]byte("hello"), 0))
	// Output: 5 <nil>
}
