package devices_test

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

func ExampleHost() {
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	defer dev.Close(ctx)

	buffer := must(dev.Alloc(ctx, 100))
	defer buffer.Free()
	fmt.Println(buffer.Place(), len(must(buffer.Bytes())))
	// Output: host:0 100
}

// A simulated card can be far larger than the machine. As on a real one, its memory is reached only by copies.
func ExampleSim() {
	ctx := context.Background()
	card := must(actors.SpawnDevice(nil, devices.Sim(80<<30)))
	defer card.Close(ctx)

	buffer := must(card.Alloc(ctx, 1<<30))
	defer buffer.Free()
	_, err := buffer.Bytes()
	fmt.Println(errors.Is(err, core.ErrNotHost))
	fmt.Println(buffer.WriteAt([]byte("hello"), 0))
	// Output:
	// true
	// 5 <nil>
}

func ExampleSetProcessLimit() {
	previous := devices.SetProcessLimit(1 << 30) // for all devices and the Go heap together
	defer devices.SetProcessLimit(previous)
	ctx := context.Background()
	dev := must(actors.SpawnDevice(nil, devices.Host()))
	defer dev.Close(ctx)

	_, err := dev.Alloc(ctx, 1<<30)
	fmt.Println(errors.Is(err, core.ErrTooLarge))
	// Output: true
}
