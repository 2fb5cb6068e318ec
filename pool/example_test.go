package pool_test

import (
	"context"
	"fmt"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/devices"
	"github.com/allot/allot/pool"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ExampleSpawn() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	defer dev.Close(ctx) // closes the pool too

	frames := must(pool.Spawn(ctx, dev, pool.Config{Size: 1 << 20, Keep: 2, Max: 8}))
	frame := must(frames.Request(ctx))
	defer frame.Free()
	stats := must(frames.Stats(ctx))
	fmt.Println(stats.InUse, "in use,", stats.Idle, "idle")
	// Output: 1 in use, 1 idle
}

func ExampleSpawnQueue() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	defer dev.Close(ctx)
	queue := must(pool.SpawnQueue(ctx, dev, pool.QueueConfig{}))

	written := must(queue.Reserve(ctx, 100))
	defer written.Release() // does nothing after Commit
	fmt.Println(written.Commit(copy(must(written.Bytes()), "hello")))

	read := must(queue.Next(ctx))
	fmt.Println(string(must(read.Bytes())), read.MarkRead())
	// Output:
	// <nil>
	// hello <nil>
}
