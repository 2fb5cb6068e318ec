// Command inference serves three toy models that do not fit one card together, or the simulator if there is no card. Their weights are
// entries of a cache, with host memory below it. The part to copy is server.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/cuda"
)

const cardLimit, requests = 96 << 20, 48

var models = []model{{"small", 24 << 20}, {"medium", 48 << 20}, {"large", 64 << 20}}

func main() {
	card, host, err := open()
	if err == nil {
		err = run(card, host, os.Stdout)
	}
	if err != nil {
		log.Fatal(err)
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

func run(cardMemory, hostMemory devices.Device, out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	card, cardErr := actors.SpawnDevice(nil, cardMemory, actors.WithLimit(cardLimit))
	host, hostErr := actors.SpawnDevice(nil, hostMemory)
	weights, err := newWeights(card, host)
	if err := errors.Join(cardErr, hostErr, err); err != nil {
		return err
	}

	failures := make([]error, requests)
	var clients sync.WaitGroup
	for i := range requests {
		clients.Go(func() {
			m, prompt := models[i%len(models)], uint32(i)
			token, err := answer(ctx, weights, m, prompt)
			if err == nil && token != m.expected(prompt) {
				err = fmt.Errorf("%s gave %d, and not %d", m.name, token, m.expected(prompt))
			}
			failures[i] = err
		})
	}
	clients.Wait()

	stats, err := weights.Stats(ctx)
	if err := errors.Join(errors.Join(failures...), err, card.Close(ctx), host.Close(ctx)); err != nil { // Close would list any leak
		return err
	}
	fmt.Fprintf(out, "%d answers were right on %v, with %d loads and %d evictions\n", requests, cardMemory.Info().Place, stats.Misses, stats.Evictions)
	return nil
}
