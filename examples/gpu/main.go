//go:build linux

// Command gpu uploads batches from a pinned pool, scales them with a PTX kernel, downloads them, and checks the result
// against the CPU. It needs NVIDIA's driver, and neither cgo nor a CUDA toolkit.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/devices/cuda"
	"github.com/allot/allot/pool"
)

const batches, count, factor = 4, 1_000_000, 3

func main() {
	if err := run(context.Background(), "libcuda.so.1"); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%d batches of %d values match the CPU's\n", batches, count)
}

func spawn(d devices.Device, err error) (*actors.Device, error) {
	if err != nil {
		return nil, err
	}
	return actors.SpawnDevice(nil, d, actors.WithLimit(64<<20))
}

func run(ctx context.Context, library string) (err error) {
	card, err := spawn(cuda.Open(0, cuda.WithLibrary(library)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, card.Close(ctx)) }() // closes the stream too
	pinned, err := spawn(cuda.Pinned(0, cuda.WithLibrary(library)))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, pinned.Close(ctx)) }() // closes the pool too

	p := pipeline{card: card}
	p.staging, err = pool.Spawn(ctx, pinned, pool.Config{Size: 4 * count, Keep: batches})
	if err != nil {
		return err
	}
	p.stream, err = card.NewStream()
	if err != nil {
		return err
	}
	if err := p.stream.Run(func(uintptr) error { return p.scale.load(library) }); err != nil {
		return err
	}
	results := make(chan error, batches)
	for batch := range uint32(batches) {
		go func() { results <- p.process(ctx, batch) }()
	}
	for range batches {
		err = errors.Join(err, <-results)
	}
	return errors.Join(err, p.stream.Run(p.scale.unload))
}

type pipeline struct {
	card    *actors.Device
	staging *pool.Pool
	stream  *actors.Stream
	scale   kernel
}

func (p *pipeline) process(ctx context.Context, batch uint32) error {
	host, err := p.staging.Request(ctx)
	if err != nil {
		return err
	}
	defer host.Free()
	values, err := actors.View[uint32](host)
	if err != nil {
		return err
	}
	for i := range uint32(count) {
		values[i] = batch + i
	}
	if err := p.enqueue(ctx, host); err != nil {
		return err
	}
	fence, err := p.stream.Fence()
	if err != nil {
		return err
	}
	if <-fence.Done(); fence.Err() != nil {
		return fence.Err()
	}
	for i := range uint32(count) {
		if want := (batch + i) * factor; values[i] != want {
			return fmt.Errorf("batch %d: value %d is %d, and the CPU has %d", batch, i, values[i], want)
		}
	}
	return nil
}

func (p *pipeline) enqueue(ctx context.Context, host actors.Buffer) error {
	onCard, err := p.card.Alloc(ctx, host.Size())
	if err != nil {
		return err
	}
	defer onCard.Free() // safe before the work has run: the stream pins the memory
	addr, err := onCard.Addr()
	if err != nil {
		return err
	}
	if err := p.stream.Copy(onCard, host); err != nil {
		return err
	}
	if err := p.stream.Run(func(native uintptr) error { return p.scale.launch(native, addr, count, factor) }, onCard); err != nil {
		return err
	}
	return p.stream.Copy(host, onCard)
}
