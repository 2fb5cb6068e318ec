// Command inference is a batching server for two toy models on one card, or on the simulator if there is none. It is made of actors
// that never block in Receive, and it leaves all waiting for memory to allot.
//
//	inference [-conversations 24] [-crash-every 100]
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/cuda"
)

const cardLimit = 96 << 20

type config struct {
	conversations int // for each model
	crashEvery    int // batches
}

type tally struct{ tokens, swaps, crashes, batches atomic.Int64 }

func main() {
	var c config
	flag.IntVar(&c.conversations, "conversations", 24, "how many each model has")
	flag.IntVar(&c.crashEvery, "crash-every", 100, "a worker crashes after this many batches, at least 20; 0 is never")
	flag.Parse()
	card, host, err := open()
	if err == nil {
		err = run(c, card, host, os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "inference:", err)
		os.Exit(1)
	}
}

func open() (card, host devices.Device, err error) {
	card, err = cuda.Open(0)
	if errors.Is(err, cuda.ErrUnavailable) {
		return devices.Sim(cardLimit), devices.Host(), nil
	}
	if err == nil {
		host, err = cuda.Pinned(0)
	}
	return card, host, err
}

func run(c config, cardMemory, hostMemory devices.Device, out io.Writer) error {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
	card, cardErr := actors.SpawnDevice(system, cardMemory, actors.WithLimit(cardLimit))
	host, hostErr := actors.SpawnDevice(system, hostMemory)
	if err := errors.Join(cardErr, hostErr); err != nil {
		return err
	}
	var counts tally
	err := converse(c, card, host, &counts)

	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	if err := errors.Join(err, card.Close(ctx), host.Close(ctx)); err != nil { // they would list any leak
		return err
	}
	fmt.Fprintf(out, "%d tokens were right, in %d batches on %v, through %d swaps and %d crashes\n",
		counts.tokens.Load(), counts.batches.Load(), cardMemory.Info().Place, counts.swaps.Load(), counts.crashes.Load())
	return nil
}

func converse(c config, card, host *actors.Device, counts *tally) (err error) {
	if c.conversations < 1 || c.crashEvery != 0 && c.crashEvery < 20 {
		return errors.New("-conversations must be at least 1, and -crash-every 0 or at least 20")
	}
	root := card.System().Root.Copy().WithGuardian(actor.NewRestartingStrategy())
	names := []string{"small", "large"}
	results := make(chan error, len(names)*c.conversations)
	for _, name := range names {
		m := &model{host: host, counts: counts, crashEvery: c.crashEvery, inbox: map[int]order{}}
		m.share, err = card.Share(actors.ShareConfig{Name: name, Min: cardLimit / 4})
		if err == nil {
			m.stream, err = m.share.NewStream()
		}
		if err != nil {
			return err
		}
		pid := root.Spawn(actor.PropsFromProducer(func() actor.Actor { return newWorker(m) }))
		defer root.Stop(pid) // its buffers and claims end with it
		for i := range c.conversations {
			root.Spawn(actor.PropsFromProducer(func() actor.Actor { return &client{id: i, worker: pid, counts: counts, result: results} }))
		}
	}
	for range cap(results) {
		err = cmp.Or(err, <-results)
	}
	return err
}
