package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"sync"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/pool"
)

// A buffer holds a chunk and, behind it, the chunk compressed. So no stage needs a second buffer to pass on its first,
// and a full pool cannot deadlock.
const (
	bufferSize = 1 << 20
	chunkSize  = bufferSize/2 - 4096 // random bytes grow a little
)

// A chunk becomes one gzip member. Members in a row are a valid gzip file.
type chunk struct {
	buffer        actors.Buffer
	plain, packed []byte
	done          chan error
}

// compress runs a reader, workers and a writer. The pool is the back-pressure: the reader waits for a buffer.
func compress(ctx context.Context, out io.Writer, in io.Reader, budget int64, workers int, progress func(int)) (err error) {
	dev, err := actors.SpawnDevice(nil, devices.Host(), actors.WithLimit(budget))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close(context.Background())) }() // closes the pool too
	count := int(min(budget/bufferSize, 4*int64(min(workers, 1024))))          // more would only queue
	buffers, err := pool.Spawn(ctx, dev, pool.Config{Size: bufferSize, Keep: count})
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	toPack, toWrite := make(chan *chunk, count), make(chan *chunk, count)
	var stages sync.WaitGroup
	stages.Go(func() {
		defer close(toPack)
		defer close(toWrite)
		if err := read(ctx, in, buffers, toPack, toWrite); err != nil {
			stop(err)
		}
	})
	for range min(workers, count) {
		stages.Go(func() { pack(toPack) })
	}
	// The writer takes chunks in the order read. After a failure it goes on, to free them.
	for c := range toWrite {
		err := <-c.done
		if err == nil && ctx.Err() == nil {
			_, err = out.Write(c.packed)
			progress(len(c.plain))
		}
		if err = errors.Join(err, c.buffer.Free()); err != nil {
			stop(err)
		}
	}
	stages.Wait()
	return context.Cause(ctx)
}

func read(ctx context.Context, in io.Reader, buffers *pool.Pool, toPack, toWrite chan<- *chunk) error {
	for {
		buffer, err := buffers.Request(ctx)
		if err != nil {
			return err
		}
		p, err := buffer.Bytes()
		if err != nil {
			return errors.Join(err, buffer.Free())
		}
		n, err := io.ReadFull(in, p[:chunkSize])
		c := &chunk{buffer: buffer, plain: p[:n], packed: p[chunkSize:chunkSize], done: make(chan error, 1)}
		toPack <- c
		toWrite <- c
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func pack(chunks <-chan *chunk) {
	zipper, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // fails only for a bad level
	for c := range chunks {
		packed := bytes.NewBuffer(c.packed)
		zipper.Reset(packed)
		_, err := zipper.Write(c.plain)
		err = errors.Join(err, zipper.Close())
		c.packed = packed.Bytes()
		c.done <- err
	}
}
