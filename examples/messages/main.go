// Command messages has two actors pass buffers by message, and never block in Receive. A camera fills more frames than
// the budget holds at once, so its requests wait inside the device until the viewer frees one.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/messages"
)

const frames, frameSize, budget = 4, 1 << 20, 2 << 20

// frame hands a buffer to the viewer.
type frame struct{ buffer actors.Buffer }

type camera struct {
	dev      *actors.Device
	viewer   *actor.PID
	finished chan<- error
}

func (c *camera) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case *actor.Started:
		for id := range uint64(frames) {
			// With an owner, nothing is lost if this actor stops before the grant reaches it.
			ctx.Request(c.dev.PID(), &messages.Alloc{Id: id, Size: frameSize, Wait: durationpb.New(time.Minute), Owner: ctx.Self()})
		}
	case *messages.Allocated:
		if err := c.shoot(ctx, m); err != nil {
			c.finished <- err
		}
	case *messages.Failed:
		c.finished <- m
	}
}

func (c *camera) shoot(ctx actor.Context, grant *messages.Allocated) error {
	buffer, err := c.dev.Buffer(grant.Handle)
	if err != nil {
		return err
	}
	pixels, err := buffer.Bytes()
	if err != nil {
		return err
	}
	copy(pixels, fmt.Sprintf("frame %d", grant.Id))
	if buffer, err = buffer.Give(c.viewer); err == nil { // from here on, the viewer's end frees it, and ours does not
		ctx.Send(c.viewer, frame{buffer})
	}
	return err
}

type viewer struct {
	dev      *actors.Device
	seen     int
	finished chan<- error
}

func (v *viewer) Receive(ctx actor.Context) {
	switch m := ctx.Message().(type) {
	case frame:
		// Messages about one buffer take effect in order, so the Free need not wait for the answer to the Read.
		ctx.Request(v.dev.PID(), &messages.Read{Handle: m.buffer.Handle(), Size: int64(len("frame 0"))})
		ctx.Request(v.dev.PID(), &messages.Free{Handle: m.buffer.Handle()})
	case *messages.Data:
		fmt.Printf("viewer got %s\n", m.Data)
		if v.seen++; v.seen == frames {
			v.finished <- nil
		}
	case *messages.Failed:
		v.finished <- m
	}
}

func run() error {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))
	dev, err := actors.SpawnDevice(system, devices.Host(), actors.WithLimit(budget))
	if err != nil {
		return err
	}
	finished := make(chan error, 3*frames) // room for every outcome, so that no Receive blocks
	view := system.Root.Spawn(actor.PropsFromProducer(func() actor.Actor { return &viewer{dev: dev, finished: finished} }))
	shoot := system.Root.Spawn(actor.PropsFromProducer(func() actor.Actor { return &camera{dev, view, finished} }))

	err = <-finished
	system.Root.Stop(shoot)
	system.Root.Stop(view)
	return errors.Join(err, dev.Close(context.Background()))
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
