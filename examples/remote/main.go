// Command remote is a server that has a device, and a client that uses it. Run them as two processes:
//
//	remote serve 127.0.0.1:7700
//	remote use 127.0.0.1:7700
//
// Both stay on loopback. Between machines, give node.Start a mutual TLS configuration.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/actors/node"
	"github.com/allot/allot/devices"
)

const deviceName = "memory"

func main() {
	roles := map[string]func(context.Context, string, io.Writer) error{"serve": serve, "use": use}
	if len(os.Args) != 3 || roles[os.Args[1]] == nil {
		log.Fatal("usage: remote serve|use HOST:PORT")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := roles[os.Args[1]](ctx, os.Args[2], os.Stdout)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func newSystem() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	}))
}

// closeInto adds a Close's error to another. The wait is bounded, since a client may still hold buffers.
func closeInto(err *error, closer func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	*err = errors.Join(*err, closer(ctx))
}

func serve(ctx context.Context, address string, out io.Writer) (err error) {
	system := newSystem()
	n, err := node.Start(system, node.Config{Address: address})
	if err != nil {
		return err
	}
	defer closeInto(&err, n.Close)
	dev, err := actors.SpawnDevice(system, devices.Host(), actors.WithName(deviceName), actors.WithLimit(256<<20))
	if err != nil {
		return err
	}
	defer closeInto(&err, dev.Close)
	fmt.Fprintln(out, "serving on", system.Address())
	<-ctx.Done()
	return nil
}

func use(ctx context.Context, address string, out io.Writer) (err error) {
	system := newSystem()
	n, err := node.Start(system, node.Config{}) // the server's answers come to this
	if err != nil {
		return err
	}
	defer closeInto(&err, n.Close)
	dev, err := actors.Connect(ctx, system, actor.NewPID(address, deviceName))
	if err != nil {
		return err
	}
	defer closeInto(&err, dev.Close) // frees the buffer too

	sent, back := make([]byte, 32<<20), make([]byte, 32<<20)
	_, _ = rand.Read(sent) // it never fails
	buffer, err := dev.Alloc(ctx, len(sent))
	if err != nil {
		return err
	}
	if _, err := buffer.WriteAt(sent, 0); err != nil {
		return err
	}
	if _, err := buffer.ReadAt(back, 0); err != nil {
		return err
	}
	if !bytes.Equal(sent, back) {
		return errors.New("other bytes came back")
	}
	fmt.Fprintf(out, "%d MiB went to %v and came back\n", len(sent)>>20, buffer.Place())
	return nil
}
