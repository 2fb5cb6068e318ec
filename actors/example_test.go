package actors_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/allot/allot/actors"
	"github.com/allot/allot/core"
	"github.com/allot/allot/devices"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ExampleDevice_AllocFuture() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host(), actors.WithLimit(1<<20)))
	defer dev.Close(ctx)

	all := must(dev.Alloc(ctx, 1<<20))
	_, err := dev.TryAlloc(1)
	fmt.Println("full:", errors.Is(err, core.ErrOutOfMemory))

	future := dev.AllocFuture(ctx, 4096)
	defer future.Cancel()
	fmt.Println("freed:", all.Free())
	buffer := must(future.Result())
	defer buffer.Free()
	fmt.Println("granted:", buffer.Size())
	// Output:
	// full: true
	// freed: <nil>
	// granted: 4096
}

func ExampleCopy() {
	ctx := context.Background()
	host, gpu := must(actors.SpawnDevice(nil, devices.Host())), must(actors.SpawnDevice(nil, devices.Sim(80<<30)))
	defer host.Close(ctx)
	defer gpu.Close(ctx)
	here, there := must(host.Alloc(ctx, 12)), must(gpu.Alloc(ctx, 12))
	defer here.Free()
	defer there.Free()

	values := must(actors.View[float32](here))
	copy(values, []float32{1, 2, 3})
	upload := actors.Copy(ctx, there, here)
	clear(values)
	fmt.Println(upload, actors.Copy(ctx, here, there), values)
	// Output: <nil> <nil> [1 2 3]
}

func ExampleLeakError() {
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	forgotten := must(dev.TryAlloc(100, actors.Tagged("thumbnail")))
	defer forgotten.Free() // a late Free finishes the shutdown

	ctx, cancel := context.WithTimeout(context.Background(), 0)
	defer cancel()
	fmt.Println(dev.Close(ctx))
	// Output:
	// allot: buffers not freed: 1, with 100 bytes (context deadline exceeded)
	// 1 x 100 bytes on host:0, tagged "thumbnail"
}
