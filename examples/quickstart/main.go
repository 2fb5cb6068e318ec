// Command quickstart takes buffers under a budget, and waits for room when the budget is spent.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	dev, err := actors.SpawnDevice(nil, devices.Host(), actors.WithLimit(64<<20))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close(ctx)) }() // waits for every buffer

	frame, err := dev.Alloc(ctx, 48<<20, actors.Tagged("frame"))
	if err != nil {
		return err
	}
	go func() {
		defer frame.Free()
		if pixels, err := frame.Bytes(); err == nil { // valid until Free
			copy(pixels, "hello")
		}
	}()

	next, err := dev.Alloc(ctx, 48<<20) // two do not fit, so this waits for the Free above
	if err != nil {
		return err
	}
	defer next.Free()

	stats, err := dev.Stats(ctx)
	fmt.Printf("%d MiB on %v, at most %d of %d MiB\n", next.Size()>>20, next.Place(), stats.PeakReserved>>20, stats.Limit>>20)
	return err
}
