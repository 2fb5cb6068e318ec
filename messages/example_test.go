package messages_test

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/messages"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An actor asks for memory without blocking. It owns the buffer, so its end frees that.
func ExampleAlloc() {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	dev := must(actors.SpawnDevice(system, devices.Host()))
	defer dev.Close(context.Background())

	outcome := make(chan any, 1)
	worker := system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch m := ctx.Message().(type) {
		case *actor.Started:
			ctx.Request(dev.PID(), &messages.Alloc{Size: 4096, Wait: durationpb.New(time.Minute), Owner: ctx.Self()})
		case *messages.Allocated:
			outcome <- must(dev.Buffer(m.Handle)).Size()
		case *messages.Failed:
			outcome <- m
		}
	}))
	defer system.Root.Stop(worker)
	fmt.Println(<-outcome)
	// Output: 4096
}
