package actors_test

import (
	"context"
	"errors"
	"fmt"
	"sync"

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

func ExampleSpawnDevice() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host(), actors.WithLimit(64<<20)))
	defer dev.Close(ctx) // waits for every buffer

	buffer := must(dev.Alloc(ctx, 1<<20)) // waits if the limit is reached
	defer buffer.Free()
	bytes := must(buffer.Bytes()) // valid until the Free
	fmt.Println(copy(bytes, "hello"), "of", len(bytes))
	// Output: 5 of 1048576
}

func ExampleDevice_AllocAll() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	defer dev.Close(ctx)

	for _, plane := range must(dev.AllocAll(ctx, []int{4096, 1024, 1024})) { // holds none of them while it waits
		fmt.Println(plane.Size(), plane.Free())
	}
	// Output:
	// 4096 <nil>
	// 1024 <nil>
	// 1024 <nil>
}

// Any two of these jobs could hold half of the memory each, and then wait for each other. With claims, all of them finish.
func ExampleDevice_Claim() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host(), actors.WithLimit(4<<20)))
	var jobs sync.WaitGroup
	for range 10 {
		jobs.Go(func() {
			claim := must(dev.Claim(3 << 20))
			defer claim.Close(ctx)
			for range 3 {
				part := must(claim.Alloc(ctx, 1<<20))
				defer part.Free()
			}
		})
	}
	jobs.Wait()
	fmt.Println("all done:", dev.Close(ctx))
	// Output: all done: <nil>
}

func ExampleDevice_Share() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host(), actors.WithLimit(4<<20)))
	defer dev.Close(ctx) // closes the shares too
	web := must(dev.Share(actors.ShareConfig{Name: "web", Min: 2 << 20}))
	batch := must(dev.Share(actors.ShareConfig{Name: "batch"}))

	work := must(batch.TryAlloc(2 << 20))
	defer work.Free()
	_, err := batch.TryAlloc(1 << 20)
	fmt.Println("batch is refused:", errors.Is(err, core.ErrOutOfMemory))
	page := must(web.TryAlloc(2 << 20))
	defer page.Free()
	fmt.Println("web gets:", page.Size())
	// Output:
	// batch is refused: true
	// web gets: 2097152
}

// These are the two hooks of a C library that frees by pointer.
func ExampleDevice_BufferAt() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	defer dev.Close(ctx)
	malloc := func(size int) uintptr { return must(must(dev.Alloc(ctx, size)).Addr()) }
	free := func(addr uintptr) error { return must(dev.BufferAt(addr)).Free() }

	fmt.Println(free(malloc(100)))
	// Output: <nil>
}

func ExampleCountOnly() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host(), actors.WithLimit(4<<20)))
	defer dev.Close(ctx)

	count := must(dev.Alloc(ctx, 3<<20, actors.CountOnly()))
	defer count.Free()
	pixels := make([]byte, 3<<20) // as a decoder would

	_, err := dev.TryAlloc(len(pixels))
	fmt.Println("no room for a second image:", errors.Is(err, core.ErrOutOfMemory))
	// Output: no room for a second image: true
}

func ExampleBuffer_Resize() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	defer dev.Close(ctx)

	buffer := must(dev.Alloc(ctx, 5))
	defer func() { _ = buffer.Free() }() // whichever handle is current by then
	copy(must(buffer.Bytes()), "hello")
	buffer, err := buffer.Resize(ctx, 1<<20)
	fmt.Println(err, buffer.Size(), string(must(buffer.Bytes())[:5]))
	// Output: <nil> 1048576 hello
}

func ExampleStream_Run() {
	ctx := context.Background()
	card := must(actors.SpawnDevice(nil, devices.Sim(64<<20)))
	defer card.Close(ctx) // closes the stream too
	stream := must(card.NewStream())

	tensor := must(card.Alloc(ctx, 1<<20))
	defer tensor.Free() // is safe even while the kernel is queued
	launch := func(native uintptr) error {
		return devices.SimLaunch(native, func() { fmt.Println("the kernel ran") })
	}
	if err := stream.Run(launch, tensor); err != nil {
		panic(err)
	}
	<-must(stream.Fence()).Done()
	// Output: the kernel ran
}
